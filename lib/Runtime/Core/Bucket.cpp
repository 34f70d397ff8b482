#include "Bucket.h"

#include "dtopt/Support/Alignment.h"
#include "dtopt/Support/Elements.h"

#include <algorithm>
#include <utility>

namespace dtopt::runtime {

Bucket::Bucket(const Backend &backend, const Manifest &manifest,
               const Groups &groups, const dtopt_bucket_record &record,
               std::vector<dtopt_param_record> params)
    : paramType(static_cast<dtopt_dtype>(record.param_type)),
      gradientType(static_cast<dtopt_dtype>(record.gradient_type)),
      computeType(static_cast<dtopt_dtype>(record.compute_type)),
      backend(backend), record(record),
      shard(groups.instance(record.shard_group)),
      coOwners(groups.coOwners(record)) {
  if (record.kernels.update != DTOPT_NONE) {
    int64_t count = record.size / shard.size;
    for (int64_t owner = 0; owner < shard.size; ++owner)
      addSegment({owner * count, count, owner}, nullptr);
    return;
  }
  std::ranges::sort(params, {}, &dtopt_param_record::offset);
  for (const dtopt_param_record &param : params) {
    if (param.owners.count == 0)
      continue;
    const MatrixUpdate *matrix =
        matrices
            .emplace_back(std::make_unique<MatrixUpdate>(backend, manifest,
                                                         groups, record, param))
            .get();
    int64_t offset = param.offset, count = param.rows * param.columns;
    for (int64_t owner : manifest.read<int64_t>(param.owners)) {
      addSegment({offset, count, owner}, matrix);
      offset += count;
    }
  }
}

void Bucket::addSegment(dtopt_segment segment, const MatrixUpdate *matrix) {
  if (segment.count == 0)
    return;
  if (segment.owner == shard.position) {
    parts.push_back({segment.offset, segment.count, ownedElements, matrix});
    ownedElements += segment.count;
  }
  // Neighbours with one owner travel together, with the padding between them.
  if (!segments.empty() && segments.back().owner == segment.owner)
    segments.back().count =
        segment.offset + segment.count - segments.back().offset;
  else
    segments.push_back(segment);
}

/// Of one state tensor, or of the master copy.
int64_t Bucket::stateBytes() const {
  return alignBuffer(ownedElements * sizeOf(computeType));
}

int64_t Bucket::storageBytes() const {
  int64_t bytes = alignBuffer(record.size * sizeOf(paramType));
  if (record.is_trained == 0)
    return bytes;
  int64_t masters = record.kernels.load_master == DTOPT_NONE ? 0 : 1;
  return bytes + alignBuffer(record.size * sizeOf(gradientType)) +
         (record.state_count + masters) * stateBytes();
}

int64_t Bucket::scratchBytes() const {
  int64_t bytes = 0;
  for (const Part &part : parts)
    if (part.matrix)
      bytes = std::max(bytes, part.matrix->scratchBytes());
  return bytes;
}

void Bucket::bind(void *storage, void *sharedScratch) {
  auto take = [next = static_cast<char *>(storage)](int64_t bytes) mutable {
    return std::exchange(next, next + alignBuffer(bytes));
  };
  params = take(record.size * sizeOf(paramType));
  if (record.is_trained == 0)
    return;
  gradients = take(record.size * sizeOf(gradientType));
  state = take(record.state_count * stateBytes());
  if (record.kernels.load_master != DTOPT_NONE)
    master = take(stateBytes());
  scratch = sharedScratch;
}

void *Bucket::paramAt(int64_t offset) const {
  return elementAt(params, paramType, offset);
}

void *Bucket::gradientAt(int64_t offset) const {
  return gradients ? elementAt(gradients, gradientType, offset) : nullptr;
}

void Bucket::expectSynced(bool needed, const char *user) const {
  if (isSynced() != needed)
    fail("[gradient-order] ", user, " needs ", needed ? "synced" : "local",
         " gradients");
}

dtopt_kernel_arguments Bucket::argumentsFor(const Part &part) const {
  return {.param = paramAt(part.offset),
          .master = master ? elementAt(master, computeType, part.stateOffset)
                           : nullptr,
          .gradient = gradientAt(part.offset),
          .state = elementAt(state, computeType, part.stateOffset),
          .count = part.count,
          .state_stride = stateBytes() / sizeOf(computeType),
          .step = static_cast<double>(steps),
          .factor = pendingFactor.value_or(1)};
}

void Bucket::reduce() {
  expectSynced(false, "sync_grads");
  const dtopt_communicator &communicator = backend.communicator;
  if (shard.size > 1)
    check(communicator.reduce_to_owners(communicator.self, shard.handle,
                                        gradients, gradientType,
                                        segments.data(), segments.size()));
  for (const dtopt_segment &segment : segments)
    if (coOwners.size > 1 && segment.owner == shard.position)
      backend.sumInPlace(coOwners.handle, gradientAt(segment.offset),
                         gradientType, segment.count);
  pendingFactor = 1 / record.divisor;
}

void Bucket::scale(double factor) {
  if (pendingFactor)
    *pendingFactor *= factor;
  else
    backend.launch(
        record.kernels.scale,
        {.gradient = gradients, .count = record.size, .factor = factor});
}

void Bucket::addSquares(double *sum) const {
  expectSynced(true, "grad_norm");
  if (coOwners.position != 0)
    return;
  for (const Part &part : parts) {
    dtopt_kernel_arguments arguments = argumentsFor(part);
    arguments.sum = sum;
    backend.launch(record.kernels.square_sum, arguments);
  }
}

void Bucket::update(double lr) {
  expectSynced(true, "step");
  ++steps;
  for (const Part &part : parts) {
    dtopt_kernel_arguments arguments = argumentsFor(part);
    arguments.lr = lr;
    if (part.matrix)
      part.matrix->run(arguments, scratch);
    else
      backend.launch(record.kernels.update, arguments);
  }
}

void Bucket::publish() const {
  const dtopt_communicator &communicator = backend.communicator;
  if (shard.size > 1)
    check(communicator.publish_from_owners(communicator.self, shard.handle,
                                           params, paramType, segments.data(),
                                           segments.size()));
}

void Bucket::zero() {
  backend.zero(gradients, record.size * sizeOf(gradientType));
  pendingFactor.reset();
}

void Bucket::loadMaster(int64_t offset, int64_t count) const {
  for (const Part &part : parts) {
    int64_t begin = std::max(offset, part.offset);
    int64_t end = std::min(offset + count, part.offset + part.count);
    if (master && begin < end)
      backend.launch(
          record.kernels.load_master,
          argumentsFor({begin, end - begin,
                        part.stateOffset + begin - part.offset, nullptr}));
  }
}

} // namespace dtopt::runtime
