#include "Storage.h"

#include "Entries.h"
#include "dtopt/Support/Elements.h"

#include <algorithm>
#include <utility>

namespace dtopt::runtime {

Storage::Storage(Backend &backend, const Manifest &manifest,
                 const Groups &groups)
    : backend(backend), groups(groups),
      paramRecords(manifest.read<dtopt_param_record>(manifest.header.params)) {
  auto records = manifest.read<dtopt_bucket_record>(manifest.header.buckets);
  std::vector<std::vector<Slot>> contents(records.size());
  for (int64_t index = 0; const dtopt_param_record &param : paramRecords)
    contents[param.bucket].push_back(
        {index++, tensorTypeOf(manifest, 0, param.shape).elements, param});
  for (const auto &record :
       manifest.read<dtopt_rule_record>(manifest.header.rules))
    rules.emplace_back(backend.memory, manifest, record);

  int64_t scratchBytes = 0, largestBatch = 0;
  buckets.resize(records.size());
  for (size_t index = 0; index < records.size(); ++index) {
    if (!manifest.includes(records[index].holders, backend.communicator.rank))
      continue;
    buckets[index] =
        std::make_unique<Bucket>(backend, manifest, groups, index,
                                 records[index], std::move(contents[index]));
    bytes += buckets[index]->storageBytes();
    scratchBytes = std::max(scratchBytes, buckets[index]->scratchBytes());
    largestBatch = std::max(largestBatch, buckets[index]->largestBatch());
  }
  bytes += scratchBytes;
  arena = backend.memory.allocate(bytes);
  launcher = std::make_unique<Launcher>(backend, manifest.header.total_kernel,
                                        std::max<int64_t>(largestBatch, 1));
  backend.memory.reserveScalars();
  if (largestBatch > 0 && backend.device.prepare_to_multiply)
    check(backend.device.prepare_to_multiply(backend.device.self));

  char *next = static_cast<char *>(arena.get()) + scratchBytes;
  for (size_t index = 0; index < records.size(); ++index) {
    const dtopt_bucket_record &record = records[index];
    if (Bucket *held = buckets[index].get())
      held->bind(std::exchange(next, next + held->storageBytes()), arena.get(),
                 *launcher,
                 record.is_trained == 0
                     ? nullptr
                     : &tallies
                            .try_emplace(record.tally, backend.memory,
                                         record.kernels,
                                         rules[record.rule].settings())
                            .first->second);
  }
  for (const auto &held : buckets)
    if (held && held->gradientAt(0))
      earlyStarts.add(*held);
  for (const dtopt_param_record &param : paramRecords) {
    const dtopt_bucket_record &record = records[param.bucket];
    params.add(manifest, groups, param, record, bucket(param.bucket),
               record.is_trained == 0 ? nullptr : &rules[record.rule]);
  }
}

Bucket &Storage::bucketOf(int64_t param) {
  if (param < 0 || param >= std::ssize(paramRecords))
    fail("the module has no parameter ", static_cast<uint64_t>(param));
  Bucket *held = bucket(paramRecords[param].bucket);
  if (!held)
    fail("[not-a-member] this rank does not hold @", getParams()[param].name);
  return *held;
}

void *Storage::forProgram(void *memory, int64_t size) {
  if (!backend.memory.hasTensorsOnHost)
    return memory;
  hostCopy = backend.memory.leaseForProgram(size);
  backend.memory.copyToHost(hostCopy.get(), memory, size);
  return hostCopy.get();
}

void *Storage::read(int64_t param) {
  const Bucket &held = bucketOf(param);
  held.expectParams("read");
  return forProgram(getParams()[param].data,
                    getParams()[param].tensor.elements *
                        sizeOf(held.paramType));
}

void Storage::paramWritten(int64_t param) {
  Bucket &held = bucketOf(param);
  held.waitForParams();
  held.loadMaster(param);
}

static int64_t gradientBytes(const dtopt_param &param) {
  return param.tensor.elements * sizeOf(param.gradient_type);
}

void *Storage::localGradient(int64_t param) {
  bucketOf(param).expectOwnGradients("accumulate");
  return forProgram(getParams()[param].gradient,
                    gradientBytes(getParams()[param]));
}

void Storage::gradientWritten(int64_t param) {
  if (backend.memory.hasTensorsOnHost)
    backend.memory.copyFromHost(getParams().at(param).gradient, hostCopy.get(),
                                gradientBytes(getParams()[param]));
}

Rule &Storage::rule(std::string_view name) {
  for (Rule &rule : rules)
    if (rule.describe().name == name)
      return rule;
  fail("the module has no optimizer @", name);
}

void Storage::agree(const Instance &group,
                    const std::vector<const Bucket *> &members,
                    uint8_t *flags) {
  // Every target can take the least of i32 values.
  std::vector<int32_t> words;
  for (const Bucket *member : members)
    for (const Slot &slot : member->ownership.slots)
      words.push_back(flags[slot.index] != 0 ? 1 : 0);
  int64_t size = std::ssize(words) * int64_t{sizeof(int32_t)};
  Buffer buffer = backend.memory.lease(size);
  backend.memory.copyFromHost(buffer.get(), words.data(), size);
  backend.run({.kind = DTOPT_ALL_REDUCE,
               .group = group.handle,
               .type = DTOPT_I32,
               .reduction = DTOPT_MIN,
               .count = std::ssize(words),
               .input = buffer.get(),
               .output = buffer.get()});
  backend.memory.copyToHost(words.data(), buffer.get(), size);
  for (auto word = words.begin(); const Bucket *member : members)
    for (const Slot &slot : member->ownership.slots)
      flags[slot.index] = *word++;
}

void Storage::markUnused(uint8_t *unused) {
  // Instances are numbered alike on all ranks, which so keep one order.
  std::map<int64_t, std::pair<const Instance *, std::vector<const Bucket *>>>
      byGroup;
  for (const auto &held : buckets)
    if (held && held->gradientAt(0))
      for (const Instance *group : held->partners())
        if (group->size > 1) {
          byGroup[group->number].first = group;
          byGroup[group->number].second.push_back(held.get());
        }
  for (const auto &[number, sharing] : byGroup)
    agree(*sharing.first, sharing.second, unused);
  bool haveChanged = false;
  for (auto &[number, tally] : tallies)
    haveChanged |= tally.sitOut(unused);
  if (haveChanged)
    followClocks();
}

void Storage::followClocks() {
  check(backend.device.synchronize(backend.device.self));
  for (const auto &held : buckets)
    if (held && held->gradientAt(0))
      held->followClocks();
}

void Storage::readSteps(int64_t *counts) const {
  std::fill_n(counts, paramRecords.size(), 0);
  for (const auto &[number, tally] : tallies)
    tally.readSteps(counts);
}

void Storage::writeSteps(const int64_t *counts) {
  for (size_t index = 0; const dtopt_param &param : getParams())
    if (int64_t count = counts[index++];
        param.gradient && (count < 0 || count >= kMaxSteps))
      fail("@", param.name, " cannot have taken ", count, " steps");
  check(backend.device.synchronize(backend.device.self));
  for (auto &[number, tally] : tallies)
    tally.writeSteps(counts);
  followClocks();
}

const double *Storage::finishNorm() {
  double *sum = launcher->finishSums(1);
  if (groups.world().size > 1)
    backend.profile.time("reduce norm", "", [&] {
      backend.sumScalars(groups.world().handle, sum, 1);
    });
  return sum;
}

void Storage::endCall(bool keepsSyncedGradients) {
  // Synced gradients exist only in shards, so they cannot outlast the call.
  for (const auto &held : buckets)
    if (held && held->isSynced() && !keepsSyncedGradients) {
      held->waitForGradients();
      held->zero();
    }
  for (const auto &held : buckets)
    if (held) {
      held->waitForGradients();
      held->waitForParams();
    }
  for (auto &[number, tally] : tallies)
    tally.rejoin();
  earlyStarts.reset();
  hostCopy.reset();
}

} // namespace dtopt::runtime
