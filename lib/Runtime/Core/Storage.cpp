// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Carves the buckets out of one arena, or out of a node's shared memory.

#include "Storage.h"

#include "Unused.h"
#include "dtopt/Support/Elements.h"

#include <algorithm>
#include <utility>

namespace dtopt::runtime {

Storage::Storage(Backend &backend, const Manifest &manifest, Groups &groups)
    : backend(backend), groups(groups),
      paramRecords(manifest.read<dtopt_param_record>(manifest.header.params)),
      params(manifest, groups), tunings(backend.memory, paramRecords.size()) {
  auto records = manifest.read<dtopt_bucket_record>(manifest.header.buckets);
  if (std::ranges::any_of(records, &dtopt_bucket_record::has_host_gradients))
    addresses = {backend.memory, paramRecords.size()};
  std::vector<std::vector<Slot>> contents(records.size());
  for (int64_t index = 0; const dtopt_param_record &param : paramRecords) {
    contents[param.bucket].push_back(
        {index, param, Shard(manifest, groups, param, records[param.bucket]),
         addresses.of(index)});
    ++index;
  }
  for (const auto &record :
       manifest.read<dtopt_rule_record>(manifest.header.rules))
    rules.emplace_back(backend.memory, manifest, record);

  allocateShared(manifest);
  buckets.resize(records.size());
  for (size_t index = 0; index < records.size(); ++index) {
    if (!manifest.includes(records[index].holders, backend.communicator.rank))
      continue;
    buckets[index] =
        std::make_unique<Bucket>(backend, manifest, groups, shared, index,
                                 records[index], std::move(contents[index]));
    if (isTrained(records[index]))
      reducer.add(*trained.emplace_back(buckets[index].get()));
  }
  backend.memory.reserveScalars();
  allocate(manifest, records);
  if (manifest.header.multiplies != 0 && backend.device.prepare_to_multiply &&
      std::ranges::any_of(trained, &Bucket::scratchBytes))
    check(backend.device.prepare_to_multiply(backend.device.self));
  for (const dtopt_param_record &param : paramRecords) {
    const dtopt_bucket_record &record = records[param.bucket];
    params.add(param, record, bucket(param.bucket),
               isTrained(record) ? &rules[record.rule] : nullptr);
  }
  for (Bucket *held : trained)
    if (held->record.has_host_gradients != 0)
      held->followStorage(getParams());
}

void Storage::allocateShared(const Manifest &manifest) {
  const Memory &memory = backend.memory;
  int64_t parts = manifest.header.norm_parts;
  one = memory.copyForProgram(std::vector{1.0});
  tables =
      memory.copyForProgram(manifest.read<int64_t>(manifest.header.tables));
  norm = memory.allocate((parts + 1) * int64_t{sizeof(double)});
  shared.buffers[DTOPT_FACTOR] = {one.get(), 1};
  shared.buffers[DTOPT_NORM_PARTS] = {norm.get(), parts};
  shared.buffers[DTOPT_NORM] = {static_cast<double *>(norm.get()) + parts, 1};
  shared.groups[DTOPT_MESH] = &groups.world();
  shared.owned.tables = static_cast<const int64_t *>(tables.get());
  shared.index = DTOPT_NONE;
  shared.piece_bytes = backend.communicator.piece_bytes;
}

void Storage::allocate(const Manifest &manifest,
                       const std::vector<dtopt_bucket_record> &records) {
  // Members of a `shard` instance hold the same buckets of it, so these lie
  // alike in the memory of each.
  std::map<int64_t, int64_t> replicaBytes;
  int64_t scratchBytes = 0, termBytes = 0;
  for (const Bucket *held : trained) {
    replicaBytes[records[held->index].shard_group] += held->replicaBytes();
    scratchBytes = std::max(scratchBytes, held->scratchBytes());
    termBytes = std::max(termBytes, held->record.term_bytes);
  }
  bytes = scratchBytes + termBytes;
  for (const auto &held : buckets)
    bytes += held ? held->replicaBytes() + held->ownedBytes() : 0;
  int64_t unshared = bytes;
  std::map<int64_t, char *> nextShared;
  for (auto [group, size] : replicaBytes)
    if (auto node = Node::connect(backend, manifest, groups, group, size)) {
      unshared -= size;
      nextShared[group] = static_cast<char *>(node->memory());
      nodes[group] = std::move(node);
    }
  arena = backend.memory.allocate(unshared);

  char *next = static_cast<char *>(arena.get()) + scratchBytes;
  auto take = [](char *&from, int64_t size) {
    return std::exchange(from, from + size);
  };
  void *terms = take(next, termBytes);
  for (const auto &held : buckets) {
    if (!held)
      continue;
    const dtopt_bucket_record &record = records[held->index];
    int64_t group = record.shard_group;
    bool isShared = isTrained(record) && nodes.contains(group);
    Cohort *cohort = nullptr;
    if (isTrained(record))
      cohort =
          &cohorts
               .try_emplace(record.cohort, backend.memory, record.counter_size,
                            rules[record.rule], tunings)
               .first->second;
    held->bind({take(isShared ? nextShared[group] : next, held->replicaBytes()),
                take(next, held->ownedBytes()), arena.get(), terms,
                isShared ? nodes[group].get() : nullptr},
               cohort);
    if (record.all_to_all != DTOPT_NONE)
      held->share(allToAlls
                      .try_emplace(record.all_to_all, backend.network,
                                   groups.allToAllGroup(record))
                      .first->second);
  }
}

void Storage::warmUp() {
  for (Bucket *held : trained)
    held->warmUp();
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
  expectStorage(getParams()[param]);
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

const Rule *Storage::ruleOf(size_t param) {
  const Bucket *held = bucket(paramRecords[param].bucket);
  return held && isTrained(held->record) ? &rules[held->record.rule] : nullptr;
}

void Storage::assignTunings(const int64_t *numbers) {
  std::vector<const Rule *> byParam(paramRecords.size());
  for (size_t param = 0; param < byParam.size(); ++param)
    byParam[param] = ruleOf(param);
  tunings.assign(numbers, byParam);
}

void Storage::markUnused(uint8_t *unused) {
  if (unused) {
    agreeOnUnused(backend, trained, unused);
    lastUnused.assign(unused, unused + paramRecords.size());
  }
  lastUnused.resize(paramRecords.size());
  bool haveChanged = false;
  for (auto &[number, cohort] : cohorts)
    haveChanged |= cohort.skipUnused(lastUnused.data());
  if (haveChanged)
    followCounters();
}

void Storage::followCounters() {
  check(backend.device.synchronize(backend.device.self));
  for (Bucket *held : trained)
    held->followCounters();
}

void Storage::readSteps(int64_t *counts) const {
  std::fill_n(counts, paramRecords.size(), 0);
  for (const auto &[number, cohort] : cohorts)
    cohort.readSteps(counts);
}

void Storage::checkSteps(const int64_t *counts) const {
  for (size_t index = 0; const dtopt_param &param : getParams())
    if (int64_t count = counts[index++];
        param.rule && param.instance >= 0 && (count < 0 || count >= kMaxSteps))
      fail("@", param.name, " cannot have taken ", count, " steps");
}

void Storage::writeSteps(const int64_t *counts) {
  checkSteps(counts);
  check(backend.device.synchronize(backend.device.self));
  bool haveChanged = false;
  for (auto &[number, cohort] : cohorts)
    haveChanged |= cohort.writeSteps(counts);
  // A captured CUDA graph has the addresses of the batches' tables too.
  if (haveChanged)
    followCounters();
}

const double *Storage::readNorm() {
  return static_cast<double *>(
      forProgram(shared.buffers[DTOPT_NORM].items, sizeof(double)));
}

const double *Storage::stepCount(int64_t param) {
  return bucketOf(param).counterOf(param);
}

void Storage::awaitParams() {
  for (Bucket *held : trained)
    held->waitForParams();
}

void Storage::endCall(bool keepsSyncedGradients) {
  // Synced gradients exist only in shards, so they cannot outlast the call.
  for (const auto &held : buckets)
    if (held && held->isSynced() && !keepsSyncedGradients) {
      held->waitForGradients();
      held->zero();
    }
  for (Bucket *held : trained)
    held->waitForGradients();
  if (!overlapsParams)
    awaitParams();
  for (auto &[number, cohort] : cohorts)
    cohort.clearSkips();
  reducer.reset();
  hostCopy.reset();
}

} // namespace dtopt::runtime
