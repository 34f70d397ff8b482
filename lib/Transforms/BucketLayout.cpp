// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Fills buckets in the order in which gradients become ready, and chooses those
// that share an all-to-all.

#include "BucketLayout.h"

#include "dtopt/Support/Alignment.h"
#include "mlir/Interfaces/CallInterfaces.h"

#include <map>

using namespace mlir;

namespace dtopt {
namespace {

/// The parameters in the order in which their gradients become ready.
SmallVector<const ParamInfo *> findReadyOrder(const ModuleInfo &moduleInfo) {
  // Going backwards finds each gradient's last accumulate first.
  SmallVector<Operation *> open;
  auto pushContents = [&](Operation *function) {
    function->walk([&](Operation *op) {
      if (isa<AccumulateOp, CallOpInterface>(op))
        open.push_back(op);
    });
  };
  for (const auto &[name, entries] : moduleInfo.programs)
    for (const Entry &entry : entries)
      pushContents(entry.function);

  llvm::SetVector<const ParamInfo *> latestFirst;
  SymbolTableCollection symbols;
  DenseSet<Operation *> visited;
  while (!open.empty()) {
    Operation *op = open.pop_back_val();
    if (auto accumulate = dyn_cast<AccumulateOp>(op))
      latestFirst.insert(moduleInfo.findParam(accumulate.getParamAttr()));
    else if (Operation *callee =
                 cast<CallOpInterface>(op).resolveCallableInTable(&symbols);
             callee && visited.insert(callee).second)
      pushContents(callee);
  }
  latestFirst.insert_range(llvm::make_pointer_range(moduleInfo.params));
  return llvm::to_vector(llvm::reverse(latestFirst));
}

struct PendingBucket {
  SmallVector<const ParamInfo *> params;
  int64_t elements = 0;
  /// When its last gradient is ready.
  size_t readyAt = 0;
  std::optional<int64_t> allToAll;
  bool sharesAllToAllWithNext = false;
};

std::vector<PendingBucket> fillBuckets(const ModuleInfo &moduleInfo,
                                       double limitBytes) {
  using Kind =
      std::tuple<const Cohort *, decltype(ParamStorage().key()), const void *>;
  std::map<Kind, size_t> open;
  std::vector<PendingBucket> buckets;
  for (auto [time, param] : llvm::enumerate(findReadyOrder(moduleInfo))) {
    ParamOp op = param->op;
    Kind kind{param->cohort, op.getStorage().key(),
              op->getAttr(attr::kDevice).getAsOpaquePointer()};
    auto [current, isFirst] = open.try_emplace(kind);
    int64_t elementBytes = op.getGradientType().getWidth() / 8;
    auto isFull = [&] {
      int64_t elements = buckets[current->second].elements + param->elements;
      return limitBytes == 0 ||
             static_cast<double>(elements * elementBytes) > limitBytes;
    };
    // The host's storage is sent in pieces if at all, and its layers fill
    // rounds together.
    if (isFirst || (!param->cohort->color->isHosted && isFull())) {
      current->second = buckets.size();
      buckets.emplace_back();
    }
    PendingBucket &bucket = buckets[current->second];
    bucket.params.push_back(param);
    bucket.elements += roundUp(param->elements, kSlotAlignment);
    bucket.readyAt = time;
  }
  llvm::sort(buckets, [](const PendingBucket &a, const PendingBucket &b) {
    return a.readyAt < b.readyAt;
  });
  return buckets;
}

int64_t firstOwner(const ParamInfo *param) {
  auto owners = param->op->getAttrOfType<DenseI64ArrayAttr>(attr::kOwners);
  return owners && !owners.empty() ? owners[0] : 0;
}

/// How many elements of some buckets each owner has.
struct OwnerLoads {
  void add(const ParamInfo &param) {
    int64_t cut = integerOf(param.op->getAttr(attr::kCut)).value_or(1);
    if (auto owners = param.op->getAttrOfType<DenseI64ArrayAttr>(attr::kOwners))
      for (int64_t first : owners.asArrayRef())
        for (int64_t owner = first; owner < first + cut; ++owner)
          most = std::max(most, byOwner[owner] +=
                                param.elements / owners.size() / cut);
    total += param.elements;
  }
  bool areEven(int64_t owners) const { return most <= total * 3 / 2 / owners; }

  std::map<int64_t, int64_t> byOwner;
  int64_t most = 0, total = 0;
};

/// An all-to-all lasts as long as its busiest owner needs, so each serves
/// enough buckets to keep all owners busy. One for all could not overlap the
/// updates.
void shareAllToAlls(std::vector<PendingBucket> &buckets, const Target &target) {
  llvm::MapVector<const Cohort *, SmallVector<PendingBucket *>> byCohort;
  for (PendingBucket &bucket : buckets)
    if (target.shardsMatrices(*bucket.params.front()))
      byCohort[bucket.params.front()->cohort].push_back(&bucket);
  int64_t next = 0;
  for (auto &[cohort, own] : byCohort) {
    int64_t first = next;
    OwnerLoads loads;
    for (PendingBucket *bucket : own) {
      bucket->allToAll = next;
      for (const ParamInfo *param : bucket->params)
        loads.add(*param);
      // A staged bucket makes one for each of its own pieces.
      if (cohort->isStaged() || loads.areEven(cohort->color->shardSize)) {
        ++next;
        loads = {};
      }
    }
    // What is left over joins the last that is even.
    next = std::max(next, first + 1);
    for (PendingBucket *bucket : own)
      bucket->allToAll = std::min(bucket->allToAll.value_or(0), next - 1);
    for (auto [bucket, after] : llvm::zip(own, llvm::drop_begin(own)))
      bucket->sharesAllToAllWithNext = bucket->allToAll == after->allToAll;
  }
}

FlatSymbolRefAttr nameOf(const GroupInfo *group) {
  return group && group->op ? FlatSymbolRefAttr::get(group->op) : nullptr;
}

BucketOp declare(OpBuilder &builder, PendingBucket &pending, size_t number) {
  // A bucket is sent as a whole, so its slots can be sorted by owner.
  llvm::stable_sort(pending.params, [](const ParamInfo *a, const ParamInfo *b) {
    return firstOwner(a) < firstOwner(b);
  });
  SmallVector<Attribute> names;
  SmallVector<int64_t> offsets;
  int64_t size = 0;
  for (const ParamInfo *param : pending.params) {
    names.push_back(FlatSymbolRefAttr::get(param->op));
    offsets.push_back(size);
    size += roundUp(param->elements, kSlotAlignment);
  }
  const ParamInfo *first = pending.params.front();
  if (pending.allToAll || (first->cohort->rule && !first->cohort->hasLayers()))
    size = roundUp(size, first->cohort->color->shardSize * kShardAlignment);

  const ColorInfo &color = *first->cohort->color;
  auto op = BucketOp::create(
      builder, first->op->getLoc(),
      builder.getStringAttr("bucket" + Twine(number)),
      builder.getI64IntegerAttr(size), builder.getArrayAttr(names),
      builder.getDenseI64ArrayAttr(offsets),
      builder.getI64IntegerAttr(first->cohort->index), nameOf(color.sync),
      nameOf(color.shard), nameOf(first->cohort->sliceGroup),
      builder.getF64FloatAttr(color.divisor),
      pending.allToAll ? builder.getI64IntegerAttr(*pending.allToAll)
                       : nullptr);
  copyDevice(first->op, op);
  return op;
}

} // namespace

void copyDevice(Operation *from, Operation *to) {
  if (Attribute device = from->getAttr(attr::kDevice))
    to->setAttr(attr::kDevice, device);
}

std::vector<DeclaredBucket> declareBuckets(const ModuleInfo &moduleInfo,
                                           const Target &target,
                                           double limitBytes) {
  OpBuilder builder(moduleInfo.module->getContext());
  if (!moduleInfo.params.empty())
    builder.setInsertionPointAfter(moduleInfo.params.back().op);
  SymbolTable symbols(moduleInfo.module);
  std::vector<DeclaredBucket> buckets;
  std::vector<PendingBucket> filled = fillBuckets(moduleInfo, limitBytes);
  shareAllToAlls(filled, target);
  for (PendingBucket &pending : filled) {
    StringAttr name = symbols.insert(declare(builder, pending, buckets.size()));
    buckets.push_back(
        {FlatSymbolRefAttr::get(name), pending.params.front()->cohort,
         std::move(pending.params), pending.sharesAllToAllWithNext});
  }
  return buckets;
}

} // namespace dtopt
