// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Each bucket's groups, divisor and shards are right for all its parameters.
//
// Groups are compared by name. Another group with the same members would sum
// the same, but on another queue than the one that was verified.

#include "Checks.h"
#include "dtopt/Support/Alignment.h"

using namespace mlir;

namespace dtopt::audit {

static std::string formatGroup(FlatSymbolRefAttr group) {
  return group ? printToString(group) : "all its holders";
}

static ColorOp colorOf(const ParamInfo &param) {
  return param.cohort->color->op;
}

static LogicalResult checkSum(const Bucket &bucket, const ParamInfo &param) {
  BucketOp op = bucket.op;
  ColorOp color = colorOf(param);
  FlatSymbolRefAttr sync = color ? color.getSync() : nullptr;
  if (op.getSyncAttr() != sync)
    return fault(op, DiagId::AuditSum)
           << bucket.name() << " sums the gradient of " << nameOf(param)
           << " over " << formatGroup(op.getSyncAttr()) << " instead of "
           << formatGroup(sync);
  double stated = op.getDivisorAttr().getValueAsDouble();
  int64_t terms =
      color && color.getReduced() ? 1 : param.cohort->color->syncSize;
  double divisor =
      valueOr(color ? color.getDivisor() : nullptr, static_cast<double>(terms));
  if (stated != divisor)
    return fault(op, DiagId::AuditSum)
           << bucket.name() << " divides the gradient of " << nameOf(param)
           << " by " << stated << " instead of " << divisor;
  if (param.cohort->color != bucket.declared().color ||
      param.cohort->holders != bucket.declared().holders)
    return fault(op, DiagId::AuditSum)
           << nameOf(param) << " and " << nameOf(*bucket.params.front())
           << " are summed together in " << bucket.name()
           << ", but differ in color or holders";
  return success();
}

/// The instances of the declared `shard` tile those of `sync`, so an all-gather
/// over it reaches every replica.
static LogicalResult checkUpdate(const Bucket &bucket, const ParamInfo &param) {
  BucketOp op = bucket.op;
  FlatSymbolRefAttr shard;
  if (ColorOp color = colorOf(param))
    shard = color.getShard() ? color.getShard() : color.getSync();
  if (op.getShardAttr() != shard)
    return fault(op, DiagId::AuditUpdate)
           << bucket.name() << " updates and all-gathers " << nameOf(param)
           << " over " << formatGroup(op.getShardAttr()) << " instead of "
           << formatGroup(shard);
  const ParamInfo &first = *bucket.params.front();
  if (ParamOp(param.op).getOptimizer() == ParamOp(first.op).getOptimizer())
    return success();
  bool isCut = param.cohort->hasLayers() && !first.cohort->hasLayers();
  return fault(op, isCut ? DiagId::AuditMatrix : DiagId::AuditUpdate)
         << bucket.name() << (isCut ? " cuts the matrix " : " updates ")
         << nameOf(param) << " like " << nameOf(first)
         << ", but they differ in optimizer";
}

static LogicalResult checkFlatShards(const Bucket &bucket,
                                     const ParamInfo &param) {
  BucketOp op = bucket.op;
  int64_t shards = param.cohort->color->shardSize;
  if (integerOf(param.op->getAttr(attr::kShards)) != shards ||
      param.op->hasAttr(attr::kOwners))
    return fault(param.op, DiagId::AuditUpdate)
           << nameOf(param)
           << " is not divided into one flat shard for each of " << shards
           << " positions";
  if (int64_t size = op.getSizeAttr().getInt();
      size % (shards * kShardAlignment) != 0)
    return fault(op, DiagId::AuditUpdate)
           << shards << " equal, aligned shards do not cover the " << size
           << " elements of " << bucket.name();
  return success();
}

static LogicalResult checkSlices(const Bucket &bucket, const ParamInfo &param) {
  FlatSymbolRefAttr stated = BucketOp(bucket.op).getSliceOfAttr();
  ParamOp op = param.op;
  FlatSymbolRefAttr slices = op.getShardedOver();
  if (!slices && param.cohort->hasLayers())
    slices = op.getSliceOf();
  if (stated == slices)
    return success();
  return fault(bucket.op, DiagId::AuditMatrix)
         << bucket.name() << " gathers " << nameOf(param) << " over "
         << (stated ? printToString(stated) : "no group") << ", but it is "
         << (slices ? "a slice over " + printToString(slices)
                    : "not a slice of a matrix");
}

LogicalResult checkSharing(const Layout &layout) {
  for (const Bucket &bucket : layout.buckets)
    for (const ParamInfo *param : bucket.params) {
      if (failed(checkSum(bucket, *param)) ||
          failed(checkUpdate(bucket, *param)) ||
          failed(checkSlices(bucket, *param)))
        return failure();
      if (param->cohort->rule && !param->cohort->hasLayers() &&
          failed(checkFlatShards(bucket, *param)))
        return failure();
    }
  return success();
}

} // namespace dtopt::audit
