// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Reads buckets and owners from the IR, and refuses those that cannot be
// lowered.

#include "dtopt/Analysis/Plan.h"

#include "dtopt/Analysis/CostModel.h"
#include "dtopt/Dialect/Diagnostics.h"
#include "dtopt/Support/Alignment.h"
#include "dtopt/Support/Limits.h"

using namespace mlir;

namespace dtopt {

static Route routeOf(const ParamInfo &param) {
  if (param.op->hasAttr(attr::kKeepsSlices))
    return Route::SharedGram;
  if (param.op->hasAttr(attr::kInPlace))
    return Route::InPlace;
  return param.matrix.sliceCount > 1 && param.cohort->rule->orthogonalization
             ? Route::ToOwner
             : Route::None;
}

static LogicalResult readMatrixPlan(Slot &slot) {
  ParamOp op = slot.param->op;
  const RuleInfo &rule = *slot.param->cohort->rule;
  int64_t steps = rule.orthogonalization
                      ? std::ssize(rule.orthogonalization->coefficients)
                      : 0;
  MatrixPlan &matrix = slot.matrix;
  matrix = {slot.param->matrix, std::vector<int64_t>(steps, 1),
            integerOf(op->getAttr(attr::kCut)).value_or(1),
            routeOf(*slot.param),
            integerOf(op->getAttr(attr::kSpread)).value_or(1)};
  if (auto runs = op->getAttrOfType<DenseI64ArrayAttr>(attr::kGramRuns))
    matrix.runs = runs.asArrayRef();
  if (llvm::any_of(matrix.runs,
                   [&](int64_t run) { return run < 1 || run > steps; }) ||
      llvm::sum_of(matrix.runs) != steps)
    return error(op, DiagId::BadPlan) << "expected " << attr::kGramRuns
                                      << " to add up to " << steps << " steps";
  if (!matrix.isPossible() || (rule.hasGemm && matrix.sharesGram()) ||
      (matrix.route != Route::None && !rule.orthogonalization))
    return error(op, DiagId::BadPlan)
           << "these matrices cannot be iterated in the parts that "
           << attr::kCut << ", " << attr::kKeepsSlices << " or "
           << attr::kInPlace << " asks for";
  const Cohort &cohort = *slot.param->cohort;
  int64_t coOwners =
      cohort.maySpread() ? cohort.color->syncSize / cohort.color->shardSize : 1;
  if (matrix.spread < 1 || coOwners % matrix.spread != 0)
    return error(op, DiagId::BadPlan)
           << "expected " << attr::kSpread << " to divide " << coOwners;
  return success();
}

static LogicalResult readOwners(Slot &slot, int64_t positions) {
  const Cohort &cohort = *slot.param->cohort;
  ParamOp op = slot.param->op;
  if (!cohort.rule)
    return success();
  if (!cohort.hasLayers()) {
    if (integerOf(op->getAttr(attr::kShards)) == positions)
      return success();
    return error(op, DiagId::BadPlan)
           << "expected " << attr::kShards << " = " << positions;
  }
  if (failed(readMatrixPlan(slot)))
    return failure();
  auto owners = op->getAttrOfType<DenseI64ArrayAttr>(attr::kOwners);
  if (!owners || owners.size() != slot.param->layers ||
      llvm::any_of(owners.asArrayRef(), [&](int64_t owner) {
        return owner < 0 || owner > positions - slot.matrix.cut;
      }))
    return error(op, DiagId::BadPlan)
           << "expected " << attr::kOwners << " to list " << slot.param->layers
           << " positions below " << positions - slot.matrix.cut + 1;
  slot.owners = owners.asArrayRef();
  return success();
}

static LogicalResult readGroups(const ModuleInfo &moduleInfo, Bucket &bucket) {
  BucketOp op = bucket.op;
  const ColorInfo &color = *bucket.cohort->color;
  auto find = [&](FlatSymbolRefAttr name, const GroupInfo *fallback) {
    return name ? moduleInfo.findGroup(name) : fallback;
  };
  auto sizeOf = [](const GroupInfo *group) -> int64_t {
    return group ? group->layout.commonSize().value_or(0) : 0;
  };
  const GroupInfo *holders = color.op ? nullptr : color.sync;
  bucket.sync = find(op.getSyncAttr(), holders);
  bucket.shard = find(op.getShardAttr(), holders);
  bucket.sliceGroup = find(op.getSliceOfAttr(), nullptr);
  bucket.syncSize = sizeOf(bucket.sync);
  bucket.shardSize = sizeOf(bucket.shard);
  bucket.divisor = op.getDivisorAttr().getValueAsDouble();
  if (bucket.syncSize == 0 || bucket.shardSize == 0)
    return error(op, DiagId::BadPlan)
           << "sync and shard must name groups whose instances have one size";
  if (sizeOf(bucket.sliceGroup) != sizeOf(bucket.cohort->sliceGroup))
    return error(op, DiagId::BadPlan)
           << "slice_of must name a group with a member for each slice";
  return success();
}

static FailureOr<Bucket> readBucket(const ModuleInfo &moduleInfo, BucketOp op,
                                    unsigned index) {
  auto names = op.getParams().getAsRange<FlatSymbolRefAttr>();
  const ParamInfo &first = *moduleInfo.findParam(*names.begin());
  ParamOp like = first.op;
  const RuleInfo *rule = first.cohort->rule;
  Bucket bucket{index,
                op,
                first.cohort,
                op.getSizeAttr().getInt(),
                like.getElementType(),
                like.getGradientType(),
                like.getComputeType(),
                like.getStorage()};
  if (bucket.size < 0 || bucket.size > 2 * kMaxElements)
    return error(op, DiagId::BadPlan) << "the size is out of range";
  if (failed(readGroups(moduleInfo, bucket)))
    return failure();
  int64_t shards = bucket.shardSize;
  bucket.allToAll = integerOf(op.getAllToAllAttr());
  if (rule && (!bucket.cohort->hasLayers() || bucket.allToAll) &&
      bucket.size % (shards * kShardAlignment) != 0)
    return error(op, DiagId::BadPlan)
           << "the size does not divide into " << shards << " aligned shards";

  int64_t end = 0;
  for (auto [name, offset] : llvm::zip(names, op.getOffsets())) {
    Slot slot{moduleInfo.findParam(name), offset};
    ParamOp param = slot.param->op;
    if (slot.param->cohort != bucket.cohort ||
        param.getStorage() != bucket.storage)
      return error(op, DiagId::BadPlan)
             << printToString(name) << " is not of one kind with @"
             << like.getSymName();
    if (offset < end || offset % kSlotAlignment != 0 ||
        offset > bucket.size - slot.param->elements)
      return error(op, DiagId::BadPlan)
             << "the slot of " << printToString(name)
             << " is unaligned, overlaps another or leaves the bucket";
    if (failed(readOwners(slot, shards)))
      return failure();
    end = offset + slot.param->elements;
    bucket.slots.push_back(slot);
  }
  return bucket;
}

/// Each piece takes the same fraction of what each owner has.
static void planStaging(Bucket &bucket, double bufferBytes) {
  // A rank lists every owner's part of every piece.
  constexpr int64_t kMaxPieces = 1024, kMaxParts = 1 << 16;
  int64_t shards = bucket.shardSize, each = bucket.size / shards;
  int64_t most = std::min({kMaxPieces, kMaxParts / shards,
                           llvm::divideCeilSigned(each, kSlotAlignment)});
  // The buffer is to be small beside the bucket, unless that is small itself.
  auto bytes = static_cast<double>(bucket.size * bytesOf(bucket.paramType));
  double limit = std::clamp(bytes / 8, bufferBytes / 8, bufferBytes);
  double wanted = std::ceil(bytes / std::max(limit, 1.0));
  bucket.pieces = std::max<int64_t>(
      static_cast<int64_t>(std::min(wanted, static_cast<double>(most))), 1);
  int64_t share =
      roundUp(llvm::divideCeilSigned(bucket.size, bucket.pieces * shards),
              kSlotAlignment);
  // The owners of layers have unequal shares, each of which is aligned.
  bucket.stagingSize =
      (share + (bucket.cohort->hasLayers() ? kSlotAlignment : 0)) * shards;
}

FailureOr<Plan> Plan::read(const ModuleInfo &moduleInfo) {
  Plan plan;
  plan.moduleInfo = &moduleInfo;
  plan.target = findTarget(
      valueOr<StringRef>(moduleInfo.module->getAttr(attr::kTarget), ""),
      moduleInfo.meshOp->getLoc());
  if (!plan.target)
    return failure();
  double bufferMb =
      valueOr(moduleInfo.module->getAttr(attr::kCommBufferMb), 0.0);
  std::vector<int> slotCounts(moduleInfo.params.size());
  int64_t elements = 0;
  for (BucketOp op : ModuleOp(moduleInfo.module).getOps<BucketOp>()) {
    FailureOr<Bucket> bucket = readBucket(moduleInfo, op, plan.buckets.size());
    if (failed(bucket))
      return failure();
    // Padding for shards may add this much, but never what overflows as bytes.
    elements += bucket->size;
    if (elements > 256 * kMaxElements)
      return error(op, DiagId::BadPlan)
             << "the sizes together are out of range";
    if (bucket->allToAll.has_value() !=
        plan.target->shardsMatrices(*bucket->slots.front().param))
      return error(op, DiagId::BadPlan)
             << "all_to_all is for the buckets of matrices that several GPUs "
                "divide, and for all of them";
    if (bucket->cohort->isStaged())
      planStaging(*bucket, std::ldexp(bufferMb, 20));
    bucket->types = workTypesOf(*plan.target, *bucket->slots.front().param);
    for (const Slot &slot : bucket->slots)
      ++slotCounts[slot.param->index];
    plan.bucketsByName[op.getSymNameAttr()] = bucket->index;
    plan.buckets.push_back(std::move(*bucket));
  }
  for (const ParamInfo &param : moduleInfo.params)
    if (slotCounts[param.index] != 1)
      return error(param.op, DiagId::BadPlan)
             << "this parameter is in " << slotCounts[param.index]
             << " buckets instead of one";
  return plan;
}

} // namespace dtopt
