// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Loads a checkpoint, once all ranks have verified their parts of it.

#include "Checkpoint.h"

#include "AtomicFile.h"
#include "Checksums.h"
#include "Match.h"
#include "Runs.h"

#include <queue>
#include <set>
#include <unistd.h>

namespace dtopt::runtime::checkpoint {
namespace {

/// The job's parameters as the file has them. It may keep the shards of one as
/// tensors of their own, if a job with slices has saved it.
std::vector<dtopt_param> matchShards(const Storage &storage,
                                     const Header &header) {
  std::vector<dtopt_param> params = storage.getParams();
  for (size_t index = 0; dtopt_param &param : params) {
    expectStorage(param);
    dtopt_param apart = storage.withShardsApart(index++);
    if (apart.instance_count > param.instance_count &&
        header.tensors.contains(Keys(apart, apart.instance_count - 1).value))
      param = apart;
  }
  return params;
}

/// A rank reads its part of the file twice: to verify it, and once all ranks
/// have, to load it.
class Loader {
public:
  Loader(Job &job, const Reader &file)
      : storage(job.getStorage()), backend(job.getBackend()), file(file),
        params(matchShards(storage, file.getHeader())),
        tensors(file.getHeader().tensors), wanted(describe(params)),
        steps(params.size()) {
    checkMatch(file.getHeader(), wanted);
  }

  /// Checks what this rank reads whole, and adds the partial checksums of all
  /// it reads.
  void checkOwn(Checksums &checksums);
  /// Tensors that no rank loads are checked round-robin.
  void checkUnused(const Peers &peers);
  void checkPieces(const Checksums &checksums) const;
  void load();

private:
  /// Reads a run, and copies it to the device if it `loads`.
  PartialChecksum read(const Run &run, bool loads);
  void expect(const std::string &key, std::optional<uint32_t> checksum) const;
  void checkWhole(const std::string &key);
  void readStep(size_t index, const Keys &keys);
  void load(const Run &run);

  Storage &storage;
  const Backend &backend;
  const Reader &file;
  const std::vector<dtopt_param> params;
  const std::map<std::string, Tensor> &tensors;
  const Header wanted;
  std::vector<int64_t> steps;
  std::set<std::string> keysOfPieces;
  /// Of the runs that have been checked but not loaded, in their order.
  std::queue<PartialChecksum> checked;
  Staging staging;
};

} // namespace

PartialChecksum Loader::read(const Run &run, bool loads) {
  int64_t begin = tensors.at(run.key).begin;
  PartialChecksum part;
  staging.pass(run.bytes(), [&](int64_t done, char *chunk, int64_t count) {
    run.locate(done, count, [&](Span span) {
      file.read(begin + span.inWhole, chunk + span.inBox, span.length);
      part.add(begin + span.inWhole, chunk + span.inBox, span.length);
    });
    if (loads)
      run.write(backend.memory, done, chunk, count);
  });
  return part;
}

void Loader::expect(const std::string &key,
                    std::optional<uint32_t> checksum) const {
  if (!checksum || !hasChecksum(file.getHeader(), key, *checksum))
    fail("it is damaged: '", key, "' does not match its checksum");
}

void Loader::checkWhole(const std::string &key) {
  const Tensor &tensor = tensors.at(key);
  uint32_t checksum = 0;
  staging.pass(tensor.bytes(), [&](int64_t done, char *chunk, int64_t count) {
    file.read(tensor.begin + done, chunk, count);
    checksum = extendChecksum(checksum, chunk, count);
  });
  expect(key, checksum);
}

void Loader::readStep(size_t index, const Keys &keys) {
  int64_t &count = steps[index];
  file.read(tensors.at(keys.step).begin, &count, sizeof(count));
  expect(keys.step, extendChecksum(0, &count, sizeof(count)));
  if (count < 0 || count >= kMaxSteps)
    fail("'", keys.value, "' cannot have taken ", count, " steps");
}

/// The value comes first, since lower halves of a master copy go with it.
static std::vector<Run> runsToRead(const dtopt_param &param) {
  std::vector<Run> runs = ownedRuns(param);
  runs.insert(runs.begin(), valueRun(param, 0, param.tensor.elements));
  return runs;
}

void Loader::checkOwn(Checksums &checksums) {
  for (size_t index = 0; index < params.size(); ++index) {
    const dtopt_param &param = params[index];
    if (param.instance < 0)
      continue;
    Keys keys(param);
    if (param.rule && tensors.contains(keys.step))
      readStep(index, keys);
    for (const Run &run : runsToRead(param))
      if (tensors.contains(run.key)) {
        const PartialChecksum &part =
            checked.emplace(read(run, /*loads=*/false));
        // Checked here, the error names the rank that sees the damage.
        if (part.bytes == tensors.at(run.key).bytes())
          expect(run.key, static_cast<uint32_t>(part.checksum));
        checksums.add(part);
        keysOfPieces.insert(run.key);
      }
  }
}

void Loader::checkUnused(const Peers &peers) {
  for (int64_t index = 0; const auto &[key, tensor] : tensors)
    if (!wanted.tensors.contains(key) && index++ % peers.size == peers.rank)
      checkWhole(key);
}

void Loader::checkPieces(const Checksums &checksums) const {
  for (const std::string &key : keysOfPieces)
    expect(key, checksums.of(tensors.at(key)));
}

void Loader::load(const Run &run) {
  if (!tensors.contains(run.key)) {
    run.zero(backend.memory);
    return;
  }
  if (read(run, /*loads=*/true) != checked.front())
    fail("'", run.key, "' has changed in the file since it was checked");
  checked.pop();
}

void Loader::load() {
  storage.writeSteps(steps.data());
  for (int64_t index = 0; index < std::ssize(params); ++index) {
    const dtopt_param &param = params[index];
    if (param.instance < 0)
      continue;
    Keys keys(param);
    for (const Run &run : runsToRead(param))
      load(run);
    if (param.has_master != 0 && !tensors.contains(keys.master))
      storage.paramWritten(index);
  }
  check(backend.device.synchronize(backend.device.self));
}

void load(Job &job, const Peers &peers, const std::string &path) {
  // It stays open, so a save that replaces it meanwhile does no harm.
  std::unique_ptr<Reader> file;
  std::string headerChecksum;
  if (peers.rank == 0)
    removeAbandonedFiles(path);
  bool isSeenByFirst =
      !peers.fromFirst(access(path.c_str(), F_OK) == 0 ? "yes" : "").empty();
  peers.attempt("", [&] {
    if (isSeenByFirst && access(path.c_str(), F_OK) != 0)
      fail("cannot open ", path,
           ", though rank 0 can; a checkpoint needs a file system that all "
           "ranks see");
    file = std::make_unique<Reader>(path);
    headerChecksum = verifyHeader(*file);
  });

  const std::string context = "cannot load " + path + ": ";
  std::string firstChecksum = peers.fromFirst(headerChecksum);
  std::unique_ptr<Loader> loader;
  Checksums checksums;
  peers.attempt(context, [&] {
    if (headerChecksum != firstChecksum)
      fail(path, " is not the checkpoint that rank 0 sees");
    loader = std::make_unique<Loader>(job, *file);
    loader->checkOwn(checksums);
    loader->checkUnused(peers);
  });
  checksums.exchange(peers);
  peers.attempt(context, [&] { loader->checkPieces(checksums); });
  try {
    peers.attempt(context, [&] { loader->load(); });
  } catch (const Refusal &fault) {
    fail(fault.what(), "; the job is half loaded, and cannot go on");
  }
}

} // namespace dtopt::runtime::checkpoint
