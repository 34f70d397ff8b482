#include "Bucket.h"

#include "dtopt/Support/Alignment.h"
#include "dtopt/Support/Elements.h"

#include <algorithm>
#include <utility>

namespace dtopt::runtime {

Bucket::Bucket(Backend &backend, const Manifest &manifest, const Groups &groups,
               int64_t index, const dtopt_bucket_record &record,
               std::vector<dtopt_param_record> params)
    : paramType(static_cast<dtopt_dtype>(record.param_type)),
      gradientType(static_cast<dtopt_dtype>(record.gradient_type)),
      computeType(static_cast<dtopt_dtype>(record.compute_type)),
      backend(backend), index(index), record(record),
      shard(groups.instance(record.shard_group)),
      coOwners(groups.coOwners(record)) {
  if (record.is_trained == 0 || record.size == 0)
    return;
  if (record.kernels.update == DTOPT_NONE) {
    addMatrices(manifest, groups, std::move(params));
  } else {
    int64_t count = record.size / shard.size;
    for (int64_t owner = 0; owner < shard.size; ++owner)
      addSegment({owner * count, count, owner});
  }
  owned = PartTable(backend.memory, parts);
  whole = PartTable(backend.memory, {{.count = record.size}});
}

const dtopt_part *Bucket::addSegment(dtopt_segment segment) {
  if (segment.count == 0)
    return nullptr;
  // Neighbours with one owner travel together, with the padding between them.
  if (!segments.empty() && segments.back().owner == segment.owner)
    segments.back().count =
        segment.offset + segment.count - segments.back().offset;
  else
    segments.push_back(segment);
  if (segment.owner != shard.position)
    return nullptr;
  parts.push_back({segment.count, segment.offset, ownedElements});
  ownedElements += segment.count;
  return &parts.back();
}

void Bucket::addMatrices(const Manifest &manifest, const Groups &groups,
                         std::vector<dtopt_param_record> params) {
  std::map<MatrixLayout, std::vector<dtopt_part>> layersByLayout;
  std::ranges::sort(params, {}, &dtopt_param_record::offset);
  for (const dtopt_param_record &param : params) {
    int64_t offset = param.offset, count = param.rows * param.columns;
    for (int64_t owner : manifest.read<int64_t>(param.owners)) {
      if (const dtopt_part *layer = addSegment({offset, count, owner}))
        layersByLayout[layoutOf(manifest, param)].push_back(*layer);
      offset += count;
    }
  }
  for (const auto &[layout, layers] : layersByLayout) {
    int64_t atOnce =
        layout.layersAtOnce(std::ssize(layers), manifest.header.batch_elements);
    for (auto first = layers.begin(); first != layers.end();) {
      auto last = first + std::min<int64_t>(atOnce, layers.end() - first);
      matrices.emplace_back(backend, manifest, groups, record, layout,
                            std::vector(first, last));
      first = last;
    }
  }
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
  for (const MatrixUpdate &matrix : matrices)
    bytes = std::max(bytes, matrix.scratchBytes());
  return bytes;
}

int64_t Bucket::largestBatch() const {
  int64_t count = 0;
  for (const MatrixUpdate &matrix : matrices)
    count = std::max(count, matrix.largestBatch());
  return count;
}

void Bucket::bind(void *storage, void *sharedScratch,
                  const Launcher &sharedLauncher, Tally *sharedTally) {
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
  launcher = &sharedLauncher;
  tally = sharedTally;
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

dtopt_kernel_arguments Bucket::arguments() const {
  return {.param = params,
          .master = master,
          .gradient = gradients,
          .state = state,
          .tally = tally->get(),
          .factor = factor,
          .state_stride = stateBytes() / sizeOf(computeType),
          .scale = 1 / record.divisor};
}

template <typename Work>
void Bucket::perform(const char *verb, const Work &work) {
  backend.profile.time(verb, index, work);
}

void Bucket::waitFor(Travel &travel) {
  travel.isUnderway = false;
  if (travel.request)
    perform("wait for bucket ", [&] { backend.wait(travel.request); });
}

void Bucket::expectGradients(const char *user) const {
  if (gradientTravel.isUnderway)
    fail("[bad-plan] ", user, " touches the gradients of bucket ", index,
         " while they travel");
}

void Bucket::expectParams(const char *user) const {
  if (paramTravel.isUnderway)
    fail("[bad-plan] ", user, " touches the parameters of bucket ", index,
         " while they travel");
}

void Bucket::reduce(dtopt_dtype wireType) {
  expectSynced(false, "sync_grads");
  factor = launcher->one();
  gradientTravel.isUnderway = true;
  if (segments.empty() || shard.size * coOwners.size == 1)
    return;
  perform("reduce bucket ", [&] {
    dtopt_exchange exchange{shard.handle,   coOwners.handle, gradients,
                            gradientType,   wireType,        segments.data(),
                            segments.size()};
    const dtopt_communicator &communicator = backend.communicator;
    check(communicator.reduce_to_owners(communicator.self, &exchange,
                                        &gradientTravel.request));
  });
}

void Bucket::scale(const double *by) {
  if (isSynced()) {
    tally->noteFactor(*launcher, ++turns, factor, by);
    factor = &tally->get()->factor;
    return;
  }
  perform("scale bucket ", [&] {
    launcher->onParts(record.kernels.scale,
                      {.gradient = gradients, .factor = by, .scale = 1}, whole);
  });
}

void Bucket::addSquares(int64_t owners) {
  expectSynced(true, "grad_norm");
  expectGradients("grad_norm");
  if (coOwners.position < owners)
    perform("norm of bucket ", [&] {
      launcher->reduce(record.kernels.square_sum, arguments(), owned);
    });
}

void Bucket::update(const void *lr, const uint8_t *condition) {
  expectSynced(true, "step");
  expectGradients("step");
  expectParams("step");
  tally->countStep(*launcher, ++turns, lr, condition);
  perform("update bucket ", [&] {
    if (record.kernels.update != DTOPT_NONE)
      launcher->onParts(record.kernels.update, arguments(), owned);
    for (const MatrixUpdate &matrix : matrices)
      matrix.run(*launcher, arguments(), scratch);
  });
}

void Bucket::publish(dtopt_dtype wireType) {
  expectParams("step");
  paramTravel.isUnderway = true;
  if (segments.empty() || shard.size == 1)
    return;
  perform("publish bucket ", [&] {
    dtopt_exchange exchange{shard.handle,   nullptr,  params,
                            paramType,      wireType, segments.data(),
                            segments.size()};
    const dtopt_communicator &communicator = backend.communicator;
    check(communicator.publish_from_owners(communicator.self, &exchange,
                                           &paramTravel.request));
  });
}

void Bucket::zero() {
  expectGradients("zero_grads");
  perform("zero bucket ", [&] {
    backend.memory.zero(gradients, record.size * sizeOf(gradientType));
  });
  factor = nullptr;
}

void Bucket::loadMaster(int64_t offset, int64_t count) {
  if (!master)
    return;
  std::vector<dtopt_part> overlaps;
  for (const dtopt_part &part : parts) {
    int64_t begin = std::max(offset, part.bucket_offset);
    int64_t end = std::min(offset + count, part.bucket_offset + part.count);
    if (begin < end)
      overlaps.push_back(
          {end - begin, begin, part.state_offset + begin - part.bucket_offset});
  }
  PartTable table(backend.memory, overlaps);
  launcher->onParts(record.kernels.load_master, arguments(), table);
  // The table must outlive the kernel.
  check(backend.device.synchronize(backend.device.self));
}

} // namespace dtopt::runtime
