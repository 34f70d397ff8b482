// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Lays out a bucket's buffers, and checks the order of the ops on it.

#include "Bucket.h"

#include "dtopt/Support/Alignment.h"
#include "dtopt/Support/Elements.h"

#include <algorithm>
#include <utility>

namespace dtopt::runtime {

Bucket::Bucket(Backend &backend, const Manifest &manifest,
               const Groups &jobGroups, const dtopt_bucket &shared,
               int64_t number, const dtopt_bucket_record &record,
               std::vector<Slot> slots)
    : dtopt_bucket(shared), record(record),
      paramType(static_cast<dtopt_dtype>(record.param_type)),
      gradientType(static_cast<dtopt_dtype>(record.gradient_type)),
      computeType(static_cast<dtopt_dtype>(record.compute_type)),
      stateType(static_cast<dtopt_dtype>(record.state_type)),
      masterType(record.master_type == DTOPT_NONE
                     ? computeType
                     : static_cast<dtopt_dtype>(record.master_type)),
      ownership(manifest, record, jobGroups.instance(record.shard_group),
                std::move(slots)),
      backend(backend), jobGroups(jobGroups),
      batches(backend.memory, manifest, jobGroups, this->record, ownership),
      ownedParts(backend.memory, ownership.parts), inShard(ownership.segments) {
  static constexpr dtopt_group kAlone = {.size = 1};
  index = number;
  size = record.size;
  divisor = record.divisor;
  groups[DTOPT_SHARD] = groups[DTOPT_ACROSS_NODES] =
      &jobGroups.instance(record.shard_group);
  groups[DTOPT_CO_OWNERS] = &jobGroups.coOwners(record);
  groups[DTOPT_NODE] = &kAlone;
  ownedParts.fill(owned);
  if (record.piece_count > 0) {
    staged = {backend.memory, ownership, record.piece_count,
              groups[DTOPT_SHARD]->position};
    pieces = {staged.pieces.data(), record.piece_count};
    inShard = staged.segments;
  }
  acrossNodes = inShard;
}

std::vector<const Instance *> Bucket::partners() const {
  std::vector<const Instance *> found = {
      &jobGroups.instance(record.shard_group), &jobGroups.coOwners(record)};
  if (record.slice_group != DTOPT_NONE)
    found.push_back(&jobGroups.instance(record.slice_group));
  return found;
}

int64_t Bucket::stateBytes() const {
  return alignBuffer(ownership.ownedElements * sizeOf(stateType));
}

int64_t Bucket::masterBytes() const {
  return record.master_type == DTOPT_NONE
             ? 0
             : alignBuffer(ownership.ownedElements * sizeOf(masterType));
}

int64_t Bucket::paramCount() const {
  return record.is_hosted != 0 ? record.staging_size : size;
}

int64_t Bucket::replicaBytes() const {
  return alignBuffer(paramCount() * sizeOf(paramType)) + record.gradient_bytes;
}

int64_t Bucket::ownedBytes() const {
  return record.state_count * stateBytes() + masterBytes() +
         alignBuffer(ownership.smallElements * sizeOf(computeType));
}

void Bucket::shareMemory(Node &node) {
  flags[DTOPT_SHARES_MEMORY] = 1;
  groups[DTOPT_NODE] = &node.group;
  groups[DTOPT_ACROSS_NODES] = &node.column;
  neighbours = {node.toNeighbours.data(), std::ssize(node.toNeighbours)};
  for (dtopt_segment &segment : acrossNodes)
    segment.owner = node.inColumn[segment.owner];
  std::erase_if(acrossNodes,
                [](const dtopt_segment &segment) { return segment.owner < 0; });
}

void Bucket::allocateFactors() {
  int64_t count = 0;
  for (const Slot &slot : ownership.slots)
    count += slot.record.numbering.factor_count;
  if (count == 0)
    return;
  factors = backend.memory.copyForProgram(std::vector(2 * count, 1.0));
  buffers[DTOPT_RESCALE] = {factors.get(), count};
}

double *Bucket::factorsOf(int64_t param) const {
  if (!factors)
    return nullptr;
  return static_cast<double *>(factors.get()) +
         ownership.slotOf(param).record.numbering.first_factor;
}

void Bucket::bind(const Memories &memories, Cohort *shared) {
  if (record.is_hosted == 0 || record.piece_count > 0)
    buffers[DTOPT_PARAMETERS] = {memories.replica, paramCount()};
  if (!isTrained(record))
    return;
  cohort = shared;
  if (record.has_host_gradients == 0)
    buffers[DTOPT_GRADIENTS] = {static_cast<char *>(memories.replica) +
                                    alignBuffer(size * sizeOf(paramType)),
                                size};
  buffers[DTOPT_STATE] = {memories.owned, stateBytes() / sizeOf(stateType)};
  auto *master = static_cast<char *>(stateAt(record.state_count, 0));
  if (record.master_type != DTOPT_NONE)
    buffers[DTOPT_MASTER] = {master, masterBytes() / sizeOf(masterType)};
  buffers[DTOPT_SMALL_STATE] = {master + masterBytes(),
                                ownership.smallElements};
  allocateFactors();
  buffers[DTOPT_NEXT_FACTOR] = {cohort->factor.get(), 1};
  buffers[DTOPT_TERMS] = {memories.terms,
                          record.term_bytes / sizeOf(gradientType)};
  owned.scratch = memories.scratch;
  if (memories.node)
    shareMemory(*memories.node);
  flags[DTOPT_ONE_NODE] = groups[DTOPT_ACROSS_NODES]->size == 1 ? 1 : 0;
  for (const Slot &slot : ownership.slots)
    cohort->add(slot.index);
  followCounters();
}

void Bucket::share(AllToAll &shared) {
  allToAll = &shared;
  int64_t members = groups[DTOPT_SHARD]->size, each = paramCount() / members;
  shared.add(*this, inShard, each);
  inShard.clear();
  for (int64_t member = 0; each > 0 && member < members; ++member)
    inShard.push_back({member * each, each, member});
}

void Bucket::followCounters() { batches.arrange(*cohort, owned); }

void *Bucket::paramAt(int64_t offset) const {
  void *all = buffers[DTOPT_PARAMETERS].items;
  return all ? elementAt(all, paramType, offset) : nullptr;
}

void *Bucket::gradientAt(int64_t offset) const {
  void *all = buffers[DTOPT_GRADIENTS].items;
  return all ? elementAt(all, gradientType, offset) : nullptr;
}

void *Bucket::stateAt(int64_t tensor, int64_t offset) const {
  auto [all, stride] = buffers[DTOPT_STATE];
  return elementAt(all, stateType, tensor * stride + offset);
}

void *Bucket::smallStateAt(int64_t offset) const {
  return elementAt(buffers[DTOPT_SMALL_STATE].items, computeType, offset);
}

void *Bucket::masterAt(int64_t offset) const {
  void *all = buffers[DTOPT_MASTER].items;
  return all ? elementAt(all, masterType, offset) : nullptr;
}

const dtopt_list *Bucket::listSegments(int64_t group, int64_t first,
                                       int64_t count) {
  bool isShard = group == DTOPT_SHARD;
  std::vector<dtopt_segment> &all = isShard ? inShard : acrossNodes;
  if (count == DTOPT_NONE)
    return &(
        (isShard ? shardList : acrossList) = {all.data(), std::ssize(all)});
  clipped.clear();
  for (const dtopt_segment &segment : all)
    if (first < segment.count)
      clipped.push_back({segment.offset + first,
                         std::min(count, segment.count - first),
                         segment.owner});
  return &(clippedList = {clipped.data(), std::ssize(clipped)});
}

void Bucket::keep(Network::Request request, int64_t buffer) {
  Pending &pending =
      buffer == DTOPT_GRADIENTS ? pendingGradients : pendingParams;
  backend.network.wait(pending.request);
  pending = {true, std::move(request)};
}

Network::Request Bucket::startAllToAll(int64_t buffer) {
  if (!allToAll)
    fail("[bad-plan] bucket ", index, " has no all-to-all");
  return buffer == DTOPT_PARAMETERS ? allToAll->sendParams()
                                    : allToAll->sendGradients(*this);
}

void Bucket::waitForGradients() {
  waitFor(pendingGradients);
  if (Bucket *sender = allToAll ? allToAll->getSender() : nullptr)
    backend.network.wait(sender->pendingGradients.request);
}

void Bucket::waitFor(Pending &pending) {
  pending.isInFlight = false;
  if (pending.request)
    backend.profile.time("wait for bucket ", index,
                         [&] { backend.network.wait(pending.request); });
}

void Bucket::expectSynced(bool needed, const char *user) const {
  if (isSynced() != needed)
    fail("[gradient-order] ", user, " needs ", needed ? "synced" : "local",
         " gradients");
}

void Bucket::expectGradients(const char *user) const {
  if (pendingGradients.isInFlight)
    fail("[bad-plan] ", user, " touches the gradients of bucket ", index,
         " while they are in flight");
}

void Bucket::expectParams(const char *user) const {
  if (pendingParams.isInFlight)
    fail("[bad-plan] ", user, " touches the parameters of bucket ", index,
         " while they are in flight");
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
  if (allToAll && allToAll->hasYetToSend(*this))
    fail("[bad-plan] ", user, " reads the gradients of bucket ", index,
         " before their all-to-all");
  if (flags[DTOPT_CLEARED] != 0)
    fail("[bad-plan] ", user, " reads the gradients of bucket ", index,
         ", which belong to a fused update");
}

void Bucket::enter(int64_t verb) {
  if (!params.empty() && verb != DTOPT_DO_ZERO)
    for (const Slot &slot : ownership.slots)
      expectGradientStorage(params[slot.index]);
  switch (verb) {
  case DTOPT_DO_SYNC:
    expectSynced(false, "sync_grads");
    flags[DTOPT_SYNCED] = 1;
    isFinal = false;
    pendingGradients.isInFlight = true;
    break;
  case DTOPT_DO_SCALE:
    if (!isSynced())
      expectOwnGradients("scale_grads");
    break;
  case DTOPT_DO_NORM:
    expectSum("grad_norm");
    break;
  case DTOPT_DO_STEP:
    expectSum("step");
    expectParams("step");
    break;
  case DTOPT_DO_PUBLISH:
    expectParams("step");
    pendingParams.isInFlight = true;
    break;
  default:
    expectGradients("zero_grads");
  }
}

void Bucket::noteZeroed() {
  for (int flag : {DTOPT_SYNCED, DTOPT_BEGUN, DTOPT_SCALED, DTOPT_CLEARED})
    flags[flag] = 0;
  isFinal = false;
  if (allToAll)
    allToAll->withdraw(*this);
  if (auto [own, count] = buffers[DTOPT_RESCALE]; own)
    backend.memory.copy(own, elementAt(own, DTOPT_F64, count),
                        count * sizeOf(DTOPT_F64));
}

void Bucket::run(int64_t routine) {
  if (routine != DTOPT_NONE)
    backend.functions.at(routine)(static_cast<dtopt_bucket *>(this));
}

void Bucket::warmUp() {
  run(record.on_create);
  waitForGradients();
  waitForParams();
}

void Bucket::startReduction() {
  if (!isSynced() && !std::exchange(isFinal, true))
    run(record.on_final);
}

void Bucket::zero() {
  run(record.on_return);
  noteZeroed();
}

void Bucket::loadMaster(int64_t param) {
  if (record.on_write == DTOPT_NONE)
    return;
  PartTable table(backend.memory, ownership.slotOf(param).owned);
  table.fill(written);
  run(record.on_write);
  // The table must outlive the kernel.
  check(backend.device.synchronize(backend.device.self));
  written = {};
}

} // namespace dtopt::runtime
