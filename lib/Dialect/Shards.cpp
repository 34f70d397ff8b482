// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// What the members of a `sharded_over` group hold, and what ops may do with it.

#include "ModuleChecks.h"

#include "dtopt/Dialect/Diagnostics.h"

using namespace mlir;

namespace dtopt {

/// One cut takes the whole group, and otherwise each takes an axis.
static std::vector<int64_t> findDefaultCounts(const ModuleInfo &moduleInfo,
                                              const Group &group, size_t cuts,
                                              int64_t size) {
  if (cuts == 1)
    return {size};
  std::vector<int64_t> counts;
  for (int64_t axis : group.getAxes()) {
    size_t kept = group.getFilter().allowed[axis].size();
    counts.push_back(kept > 0 ? static_cast<int64_t>(kept)
                              : moduleInfo.mesh.axisSize(axis));
  }
  return counts;
}

FailureOr<Sharding> resolveShards(const ModuleInfo &moduleInfo, ParamOp op) {
  Sharding sharding{op.getTensorType().getShape().vec()};
  if (!op.getShardedOver())
    return sharding;
  const GroupInfo &group = *moduleInfo.findGroup(op.getShardedOver());
  std::optional<int64_t> size = group.layout.commonSize();
  if (!size)
    return error(op, DiagId::BadShard)
           << "the instances of " << group.name() << " differ in size";
  std::vector<int64_t> dims = op.getShardDims(), counts = op.getShardCounts();
  if (counts.empty())
    counts = findDefaultCounts(moduleInfo, group.layout, dims.size(), *size);
  if (counts.size() != dims.size())
    return error(op, DiagId::BadShard)
           << group.name() << " has no axis for each of shard_dims; say into "
           << "how many parts each is cut, with shard_counts";
  uint64_t shards = 1;
  for (auto [dim, count] : llvm::zip(dims, counts)) {
    shards = llvm::SaturatingMultiply<uint64_t>(shards, count);
    if (count > 1)
      sharding.cuts.push_back({dim, count});
  }
  if (shards != static_cast<uint64_t>(*size))
    return error(op, DiagId::BadShard)
           << "shard_counts makes " << shards << " shards, but " << group.name()
           << " has " << *size << " members";
  return sharding;
}

static LogicalResult verifyUse(Operation *op, const ParamInfo &param,
                               RankedTensorType type) {
  auto name = FlatSymbolRefAttr::get(param.op);
  if (isa<AccumulateOp>(op) && param.cohort->color->hasHostGradients)
    return error(op, DiagId::BadColor)
           << "the gradient of " << printToString(name)
           << " is in the host's storage, which only the host writes";
  if (!param.cohort->isSharded)
    return success();
  if (!param.sharding.isEven())
    return error(op, DiagId::BadShard)
           << "the shards of " << printToString(name)
           << " differ in shape, so no one type fits them; let the host read "
              "them and write their gradients";
  Box shard = param.sharding.shardAt(0);
  if (type.getShape() == ArrayRef(shard.shape))
    return success();
  return error(op, DiagId::BadType)
         << "a rank's shard of " << printToString(name) << " is a "
         << printToString(type.clone(shard.shape)) << ", not a "
         << printToString(type);
}

LogicalResult verifyShardUses(const ModuleInfo &moduleInfo) {
  if (llvm::none_of(moduleInfo.cohorts, [](const Cohort &cohort) {
        return cohort.isSharded || cohort.color->hasHostGradients;
      }))
    return success();
  auto check = [&](Operation *op) -> WalkResult {
    if (!isa<ReadOp, AccumulateOp>(op))
      return success();
    const ParamInfo *param =
        moduleInfo.findParam(op->getAttrOfType<FlatSymbolRefAttr>("param"));
    Value tensor = isa<ReadOp>(op) ? op->getResult(0) : op->getOperand(0);
    return param ? verifyUse(op, *param, asTensor(tensor.getType()))
                 : success();
  };
  return failure(moduleInfo.module->walk(check).wasInterrupted());
}

} // namespace dtopt
