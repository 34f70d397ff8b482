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
  std::vector<std::vector<dtopt_param_record>> contents(records.size());
  for (const dtopt_param_record &param : paramRecords)
    contents[param.bucket].push_back(param);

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
      held->bind(
          std::exchange(next, next + held->storageBytes()), arena.get(),
          *launcher,
          record.is_trained == 0
              ? nullptr
              : &tallies
                     .try_emplace(record.tally, backend.memory, record.kernels)
                     .first->second);
  }
  describeParams(manifest, records);
}

void Storage::describeParams(const Manifest &manifest,
                             const std::vector<dtopt_bucket_record> &records) {
  for (const dtopt_param_record &param : paramRecords) {
    const dtopt_bucket_record &record = records[param.bucket];
    const Bucket *held = bucket(param.bucket);
    params.push_back(
        {.name = manifest.text(param.name),
         .tensor = tensorTypeOf(manifest, record.param_type, param.shape),
         .data = held ? held->paramAt(param.offset) : nullptr,
         .gradient = held ? held->gradientAt(param.offset) : nullptr,
         .gradient_type = static_cast<dtopt_dtype>(record.gradient_type),
         .first_replica = held ? groups.instance(record.sync_group).leader : -1,
         .is_accumulated = static_cast<int>(param.is_accumulated)});
  }
}

Bucket &Storage::bucketOf(int64_t param) {
  if (param < 0 || param >= std::ssize(params))
    fail("the module has no parameter ", static_cast<uint64_t>(param));
  Bucket *held = bucket(paramRecords[param].bucket);
  if (!held)
    fail("[not-a-member] this rank does not hold @", params[param].name);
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
  return forProgram(params[param].data,
                    params[param].tensor.elements * sizeOf(held.paramType));
}

void Storage::paramWritten(int64_t param) {
  Bucket &held = bucketOf(param);
  held.waitForParams();
  held.loadMaster(paramRecords[param].offset, params[param].tensor.elements);
}

static int64_t gradientBytes(const dtopt_param &param) {
  return param.tensor.elements * sizeOf(param.gradient_type);
}

void *Storage::localGradient(int64_t param) {
  bucketOf(param).expectSynced(false, "accumulate");
  return forProgram(params[param].gradient, gradientBytes(params[param]));
}

void Storage::gradientWritten(int64_t param) {
  if (backend.memory.hasTensorsOnHost)
    backend.memory.copyFromHost(params.at(param).gradient, hostCopy.get(),
                                gradientBytes(params[param]));
}

const double *Storage::finishNorm() {
  double *sum = launcher->finishSums(1);
  if (groups.world().size == 1)
    return sum;
  Memory &memory = backend.memory;
  Buffer onDevice;
  if (memory.hasTensorsOnHost) {
    onDevice = memory.lease(sizeof(double));
    memory.copyFromHost(onDevice.get(), sum, sizeof(double));
  }
  void *buffer = onDevice ? onDevice.get() : sum;
  backend.profile.time("reduce norm", "", [&] {
    backend.run({.kind = DTOPT_ALL_REDUCE,
                 .group = groups.world().handle,
                 .type = DTOPT_F64,
                 .reduction = DTOPT_SUM,
                 .count = 1,
                 .input = buffer,
                 .output = buffer});
  });
  if (onDevice)
    memory.copyToHost(sum, buffer, sizeof(double));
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
  hostCopy.reset();
}

} // namespace dtopt::runtime
