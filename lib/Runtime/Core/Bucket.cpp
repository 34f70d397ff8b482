#include "Bucket.h"

#include "dtopt/Support/Alignment.h"
#include "dtopt/Support/Elements.h"

#include <algorithm>
#include <utility>

namespace dtopt::runtime {

Bucket::Bucket(Backend &backend, const Manifest &manifest, const Groups &groups,
               int64_t index, const dtopt_bucket_record &record,
               std::vector<Slot> slots)
    : index(index), paramType(static_cast<dtopt_dtype>(record.param_type)),
      gradientType(static_cast<dtopt_dtype>(record.gradient_type)),
      computeType(static_cast<dtopt_dtype>(record.compute_type)),
      ownership(manifest, record, groups.instance(record.shard_group),
                std::move(slots)),
      backend(backend), manifest(manifest), groups(groups), record(record),
      shard(groups.instance(record.shard_group)),
      coOwners(groups.coOwners(record)) {
  if (record.is_trained == 0 || record.size == 0)
    return;
  owned = PartTable(backend.memory, ownership.parts);
  whole = PartTable(backend.memory, {{.count = record.size}});
  arrangeWork();
}

void Bucket::arrangeWork() {
  std::map<size_t, std::vector<const Slot *>> slotsByClock;
  for (const Slot &slot : ownership.slots)
    if (!slot.owned.empty())
      slotsByClock[tally ? tally->clockOf(slot.index) : 0].push_back(&slot);
  work.clear();
  for (const auto &[clock, slots] : slotsByClock) {
    if (hasMatrixRule(record)) {
      work.push_back(
          {clock,
           {},
           {},
           arrangeMatrices(backend, manifest, groups, record, slots)});
      continue;
    }
    std::vector<dtopt_part> parts;
    for (const Slot *slot : slots)
      parts.push_back(slot->owned.front());
    if (slotsByClock.size() == 1)
      parts = ownership.parts;
    work.push_back({clock, parts, {backend.memory, parts}});
  }
}

std::vector<const Instance *> Bucket::partners() const {
  std::vector<const Instance *> found = {&shard, &coOwners};
  if (hasMatrixRule(record) && record.iteration.slice_group != DTOPT_NONE)
    found.push_back(&groups.instance(record.iteration.slice_group));
  return found;
}

/// Of one state tensor, or of the master copy.
int64_t Bucket::stateBytes() const {
  return alignBuffer(ownership.ownedElements * sizeOf(computeType));
}

int64_t Bucket::replicaBytes() const {
  return alignBuffer(record.size * sizeOf(paramType)) +
         record.is_trained * alignBuffer(record.size * sizeOf(gradientType));
}

int64_t Bucket::ownedBytes() const {
  int64_t masters = hasMasterCopy(record) ? 1 : 0;
  return (record.state_count + masters) * stateBytes();
}

int64_t Bucket::scratchBytes() const {
  int64_t bytes = 0;
  for (const Work &some : work)
    for (const MatrixUpdate &matrix : some.matrices)
      bytes = std::max(bytes, matrix.scratchBytes());
  return bytes;
}

int64_t Bucket::largestBatch() const {
  int64_t count = 0;
  for (const Work &some : work)
    for (const MatrixUpdate &matrix : some.matrices)
      count = std::max(count, matrix.largestBatch());
  return count;
}

void Bucket::bind(const Memories &memories, const Launcher &sharedLauncher,
                  Tally *sharedTally) {
  params = memories.replica;
  if (record.is_trained == 0)
    return;
  gradients = static_cast<char *>(params) +
              alignBuffer(record.size * sizeOf(paramType));
  state = memories.owned;
  if (hasMasterCopy(record))
    master = stateAt(record.state_count, 0);
  scratch = memories.scratch;
  exchange.emplace(backend, sharedLauncher, record, groups, memories.node,
                   ownership.segments, params, gradients);
  launcher = &sharedLauncher;
  tally = sharedTally;
  for (const Slot &slot : ownership.slots)
    tally->add(slot.index);
}

void *Bucket::paramAt(int64_t offset) const {
  return elementAt(params, paramType, offset);
}

void *Bucket::gradientAt(int64_t offset) const {
  return gradients ? elementAt(gradients, gradientType, offset) : nullptr;
}

void *Bucket::stateAt(int64_t tensor, int64_t offset) const {
  return elementAt(static_cast<char *>(state) + tensor * stateBytes(),
                   computeType, offset);
}

void *Bucket::masterAt(int64_t offset) const {
  return master ? elementAt(master, computeType, offset) : nullptr;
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
          .factor = factor,
          .settings = tally->settings,
          .state_stride = stateBytes() / sizeOf(computeType),
          .scale = 1 / record.divisor};
}

template <typename Body>
void Bucket::perform(const char *verb, const Body &body) {
  backend.profile.time(verb, index, body);
}

void Bucket::waitFor(Travel &travel) {
  travel.isUnderway = false;
  if (travel.request)
    perform("wait for bucket ", [&] { backend.network.wait(travel.request); });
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

void Bucket::expectOwnGradients(const char *user) const {
  expectSynced(false, user);
  if (isFinal)
    fail("[gradient-order] ", user,
         " comes before the sync of gradients that the host has marked final");
}

void Bucket::expectSum(const char *user) const {
  expectSynced(true, user);
  expectGradients(user);
  if (progress != Progress::Summed)
    fail("[bad-plan] ", user, " reads the gradients of bucket ", index,
         ", which belong to a fused update");
}

/// A sum in shared memory has nothing to overlap with, and may yet be fused.
void Bucket::startEarly() {
  if (!isSynced() && !std::exchange(isFinal, true) &&
      (!exchange->staysInNode() || coOwners.size > 1))
    startSum(static_cast<dtopt_dtype>(record.gradient_wire_type));
}

void Bucket::reduce(dtopt_dtype wireType) {
  expectSynced(false, "sync_grads");
  factor = launcher->one();
  isFinal = false;
  if (progress == Progress::Local)
    startSum(wireType);
}

void Bucket::reduceFused(dtopt_dtype wireType) {
  if (progress == Progress::Local && exchange->canFuseSum()) {
    progress = Progress::Deferred;
    gradientTravel.isUnderway = true;
  }
  reduce(wireType);
}

void Bucket::startSum(dtopt_dtype wireType) {
  progress = Progress::Summed;
  gradientTravel.isUnderway = true;
  if (!ownership.segments.empty() && shard.size * coOwners.size > 1)
    perform("reduce bucket ",
            [&] { gradientTravel.request = exchange->startSum(wireType); });
}

void Bucket::scale(const double *by) {
  if (isSynced()) {
    factor = tally->noteFactor(*launcher, ++turns, factor, by);
    return;
  }
  expectOwnGradients("scale_grads");
  perform("scale bucket ", [&] {
    launcher->onParts(record.kernels.scale,
                      {.gradient = gradients, .factor = by, .scale = 1}, whole);
  });
}

void Bucket::addSquares(int64_t owners) {
  expectSum("grad_norm");
  if (coOwners.position < owners)
    perform("norm of bucket ", [&] {
      launcher->reduce(record.kernels.square_sum, arguments(), owned);
    });
}

void Bucket::beginUpdate(const void *lr, const uint8_t *condition) {
  expectSum("step");
  expectParams("step");
  tally->countStep(*launcher, ++turns, lr, condition);
}

void Bucket::update(const void *lr, const uint8_t *condition) {
  beginUpdate(lr, condition);
  perform("update bucket ", [&] {
    for (const Work &some : work) {
      dtopt_kernel_arguments onClock = arguments();
      onClock.tally = tally->running(some.clock);
      if (!onClock.tally)
        continue;
      launcher->onParts(record.kernels.update, onClock, some.elements);
      for (const MatrixUpdate &matrix : some.matrices)
        matrix.run(*launcher, onClock, scratch);
    }
  });
}

void Bucket::updateFused(const void *lr, const uint8_t *condition) {
  bool sums = progress == Progress::Deferred;
  if (!sums && (condition || record.kernels.fused_update == DTOPT_NONE ||
                !exchange->staysInNode())) {
    update(lr, condition);
    return;
  }
  progress = sums ? Progress::Summed : progress;
  beginUpdate(lr, nullptr);
  perform("fused update of bucket ", [&] {
    exchange->fuse(sums, std::bind_front(&Bucket::updateWindow, this));
  });
  progress = Progress::Zeroed;
  isPublished = true;
}

void Bucket::updateWindow(const dtopt_segment &window,
                          const dtopt_kernel_arguments &neighbours) const {
  dtopt_kernel_arguments onClock = arguments();
  onClock.neighbours = neighbours.neighbours;
  onClock.summed_neighbours = neighbours.summed_neighbours;
  onClock.published_neighbours = neighbours.published_neighbours;
  for (const Work &some : work) {
    std::vector<dtopt_part> parts;
    for (const dtopt_part &part : some.parts) {
      int64_t begin = std::max(window.offset, part.bucket_offset);
      int64_t end = std::min(window.offset + window.count,
                             part.bucket_offset + part.count);
      if (begin < end)
        parts.push_back({end - begin, begin,
                         part.state_offset + begin - part.bucket_offset});
    }
    onClock.tally = tally->running(some.clock);
    if (onClock.tally)
      launcher->onHostParts(record.kernels.fused_update, onClock, parts);
    else
      exchange->drop(parts, neighbours);
  }
}

void Bucket::publish(dtopt_dtype wireType) {
  expectParams("step");
  paramTravel.isUnderway = true;
  if (!std::exchange(isPublished, false) && !ownership.segments.empty() &&
      shard.size > 1)
    perform("publish bucket ",
            [&] { paramTravel.request = exchange->startPublish(wireType); });
}

void Bucket::zero() {
  expectGradients("zero_grads");
  if (progress != Progress::Zeroed)
    perform("zero bucket ",
            [&] { exchange->zero(progress == Progress::Summed); });
  progress = Progress::Local;
  isFinal = false;
  factor = nullptr;
}

void Bucket::loadMaster(int64_t param) {
  if (!master)
    return;
  PartTable table(backend.memory, ownership.slotOf(param).owned);
  launcher->onParts(record.kernels.load_master, arguments(), table);
  // The table must outlive the kernel.
  check(backend.device.synchronize(backend.device.self));
}

} // namespace dtopt::runtime
