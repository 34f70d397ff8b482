// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Saves a checkpoint: each rank writes its shards into one file, and rank 0
// commits it.

#include "Checkpoint.h"

#include "AtomicFile.h"
#include "Checksums.h"
#include "Runs.h"

#include <algorithm>
#include <set>

namespace dtopt::runtime::checkpoint {

/// All ranks' lists of texts that have no zero byte, by rank.
static std::vector<std::vector<std::string>>
gatherLists(const Peers &peers, const std::vector<std::string> &own) {
  std::string joined;
  for (const std::string &text : own)
    joined += text + '\0';
  std::vector<std::vector<std::string>> lists;
  for (const std::string &theirs : peers.gather(joined)) {
    std::vector<std::string> &list = lists.emplace_back();
    for (size_t at = 0; at < theirs.size(); at += list.back().size() + 1)
      list.emplace_back(&theirs[at]);
  }
  return lists;
}

static void checkNotes(std::span<const dtopt_note> notes) {
  std::set<std::string_view> keys;
  for (const dtopt_note &note : notes) {
    if (!note.key || !note.text)
      fail("a note has a null pointer");
    if (!safetensors::isUtf8(note.key) || !safetensors::isUtf8(note.text))
      fail("a note is not UTF-8");
    if (!keys.insert(note.key).second)
      fail("two notes have the key '", note.key, "'");
  }
}

static void checkResumable(const Manifest &manifest) {
  if (dtopt_span symbol = manifest.header.unsaved_state; symbol.count > 0)
    fail("@", manifest.text(symbol),
         " may keep state from step to step that no checkpoint holds, so a "
         "resumed run would go wrong; pass what depends on it as an argument, "
         "or mark a global constant if nothing writes it");
}

/// Keys go first, so that a text which all ranks have is sent only once.
static void addNotes(Header &header, const Peers &peers,
                     std::span<const dtopt_note> notes) {
  std::vector<std::string> keys, pairs;
  for (const dtopt_note &note : notes)
    keys.emplace_back(note.key);
  std::set<std::string> taken;
  auto keysByRank = gatherLists(peers, keys);
  for (const auto &lower : std::span(keysByRank).first(peers.rank))
    taken.insert(lower.begin(), lower.end());
  for (const dtopt_note &note : notes)
    if (!taken.contains(note.key))
      pairs.insert(pairs.end(), {note.key, note.text});
  for (const auto &theirs : gatherLists(peers, pairs))
    for (size_t at = 0; at < theirs.size(); at += 2)
      header.metadata[noteKey(theirs[at])] = theirs[at + 1];
}

/// Each byte has one writer. The value is divided as the state is.
static std::vector<Run> runsToWrite(const dtopt_param &param, Rank rank) {
  if (!param.rule && param.first_replica == rank)
    return {valueRun(param, 0, param.tensor.elements)};
  if (!param.rule || param.is_first_owner == 0)
    return {};
  std::vector<Run> runs = ownedRuns(param);
  std::erase_if(runs, [](const Run &run) { return !run.isFirst; });
  for (const dtopt_piece &piece : std::span(param.pieces, param.piece_count))
    runs.push_back(valueRun(param, piece.first, piece.count));
  return runs;
}

static Checksums writeOwnData(Job &job, const Header &header, const File &file,
                              int64_t dataBegin) {
  const Backend &backend = job.getBackend();
  const std::vector<dtopt_param> &params = job.getStorage().getParams();
  check(backend.device.synchronize(backend.device.self));
  std::vector<int64_t> steps(params.size());
  job.getStorage().readSteps(steps.data());

  Checksums checksums;
  Staging staging;
  Rank rank = backend.communicator.rank;
  auto write = [&](PartialChecksum &part, int64_t place, const void *data,
                   int64_t count) {
    file.write(dataBegin + place, data, count);
    part.add(place, data, count);
  };
  for (size_t index = 0; index < params.size(); ++index) {
    const dtopt_param &param = params[index];
    for (const Run &run : runsToWrite(param, rank)) {
      int64_t begin = header.tensors.at(run.key).begin;
      PartialChecksum part;
      staging.pass(run.bytes(), [&](int64_t done, char *chunk, int64_t count) {
        run.read(backend.memory, done, chunk, count);
        run.locate(done, count, [&](Span span) {
          write(part, begin + span.inWhole, chunk + span.inBox, span.length);
        });
      });
      checksums.add(part);
    }
    if (param.rule && param.first_replica == rank &&
        param.shard_position == 0) {
      const Tensor &step = header.tensors.at(Keys(param).step);
      PartialChecksum part;
      write(part, step.begin, &steps[index], step.bytes());
      checksums.add(part);
    }
  }
  file.flush();
  return checksums;
}

/// Rank 0 makes the temporary file, of `bytes`, and each rank opens it. It gets
/// a name only if some rank cannot reach it without one.
static std::unique_ptr<File> openOnAllRanks(const Peers &peers,
                                            const std::string &context,
                                            const std::filesystem::path &target,
                                            int64_t bytes,
                                            std::optional<AtomicFile> &output) {
  std::unique_ptr<File> file;
  for (auto reach :
       {AtomicFile::Reach::ThisMachine, AtomicFile::Reach::AllMachines}) {
    file.reset();
    std::string address;
    peers.attempt(context, [&] {
      if (peers.rank == 0)
        address = output.emplace(target, bytes, reach).address();
    });
    address = peers.fromFirst(address);
    peers.attempt(context, [&] {
      file = AtomicFile::join(target, address);
      if (!file && reach == AtomicFile::Reach::AllMachines)
        fail("the file that rank 0 has begun is not in ",
             target.parent_path().string(),
             "; a checkpoint needs one path on a file system that all ranks "
             "see");
    });
    if (std::ranges::all_of(peers.gather(file ? "" : "far"),
                            &std::string::empty))
      break;
  }
  return file;
}

static std::string finishHeader(Header &header, const Checksums &checksums) {
  for (const auto &[key, tensor] : header.tensors) {
    std::optional<uint32_t> checksum = checksums.of(tensor);
    if (!checksum)
      fail("the ranks' pieces do not make up '", key,
           "'; all ranks must run one module");
    setChecksum(header, key, *checksum);
  }
  addHeaderChecksum(header);
  return header.encode();
}

void save(Job &job, const Peers &peers, const std::string &path,
          std::span<const dtopt_note> notes) {
  const std::string context = "cannot save " + path + ": ";
  std::filesystem::path target;
  Header header;
  peers.attempt(context, [&] {
    checkNotes(notes);
    checkResumable(job.getManifest());
    std::ranges::for_each(job.getStorage().getParams(), expectStorage);
    target = followLinks(path);
    header = describe(job.getStorage().getParams());
  });
  addNotes(header, peers, notes);

  std::string firstName = peers.fromFirst(target.filename());
  int64_t dataBegin = 0, dataBytes = 0;
  peers.attempt(context, [&] {
    if (target.filename() != firstName)
      fail("all ranks write one file, but ", path, " is another");
    dataBytes = header.layOut();
    if (peers.rank != 0)
      return;
    for (const auto &[key, tensor] : header.tensors)
      setChecksum(header, key, 0);
    addHeaderChecksum(header);
    dataBegin = std::ssize(header.encode());
  });
  dataBegin = std::stoll(peers.fromFirst(std::to_string(dataBegin)));

  std::optional<AtomicFile> output;
  std::unique_ptr<File> file =
      openOnAllRanks(peers, context, target, dataBegin + dataBytes, output);
  Checksums checksums;
  peers.attempt(context, [&] {
    checksums = writeOwnData(job, header, *file, dataBegin);
  });
  checksums.exchange(peers);
  peers.attempt(context, [&] {
    if (!output)
      return;
    output->getFile().write(0, finishHeader(header, checksums).data(),
                            dataBegin);
    output->commit();
  });
}

} // namespace dtopt::runtime::checkpoint
