// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Each Muon layer has owners, who between them iterate the whole of it for the
// written number of steps.

#include "Checks.h"
#include "dtopt/Support/MatrixPlan.h"

using namespace mlir;

namespace dtopt::audit {

int64_t cutOf(const ParamInfo &param) {
  return integerOf(param.op->getAttr(attr::kCut)).value_or(1);
}

int64_t spreadOf(const ParamInfo &param) {
  return integerOf(param.op->getAttr(attr::kSpread)).value_or(1);
}

bool goesToOwners(const ParamInfo &param) {
  return param.matrix.sliceCount > 1 && param.cohort->rule->orthogonalization &&
         !param.op->hasAttr(attr::kKeepsSlices) &&
         !param.op->hasAttr(attr::kInPlace);
}

static LogicalResult checkOwners(const ParamInfo &param) {
  auto owners = param.op->getAttrOfType<DenseI64ArrayAttr>(attr::kOwners);
  int64_t cut = cutOf(param);
  if (!owners || owners.size() != param.layers || cut < 1 ||
      param.op->hasAttr(attr::kShards))
    return fault(param.op, DiagId::AuditMatrix)
           << "each of the " << param.layers << " layers of " << nameOf(param)
           << " must go whole to one owner, or be cut among several";
  int64_t positions = param.cohort->color->shardSize;
  for (auto [layer, owner] : llvm::enumerate(owners.asArrayRef()))
    if (owner < 0 || owner > positions - cut)
      return fault(param.op, DiagId::AuditUpdate)
             << "nobody updates " << (cut > 1 ? "some rows of " : "")
             << "layer " << layer << " of " << nameOf(param) << ": its "
             << (cut > 1 ? "first " : "") << "owner is " << owner
             << ", and there are " << positions << " positions";
  return success();
}

static LogicalResult checkCut(const ParamInfo &param, bool colorHasSlices) {
  int64_t cut = cutOf(param);
  if (cut == 1)
    return success();
  auto cutFault = [&](DiagId id) {
    return fault(param.op, id)
           << nameOf(param) << " is cut among " << cut << " owners, but ";
  };
  // The written step communicates in `shard` only after all slices have been
  // gathered.
  if (colorHasSlices)
    return cutFault(DiagId::AuditHang)
           << "they could wait for each other while slices of its color do";
  if (param.cohort->rule->hasGemm)
    return cutFault(DiagId::AuditMatrix)
           << "its rule multiplies whole matrices";
  if (!param.matrix.split.empty())
    return cutFault(DiagId::AuditMatrix) << "they would join its split blocks";
  int64_t rows = param.matrix.local[0];
  if (param.elements == 0 ||
      llvm::divideCeilSigned(rows, cut) * (cut - 1) >= rows)
    return cutFault(DiagId::AuditMatrix) << "the last has no elements";
  return success();
}

static LogicalResult checkKeptSlices(const ParamInfo &param) {
  const MatrixLayout &layout = param.matrix;
  if (!param.op->hasAttr(attr::kKeepsSlices))
    return success();
  auto slicesFault = [&] {
    return fault(param.op, DiagId::AuditMatrix)
           << "the slices of " << nameOf(param) << " are not gathered, but ";
  };
  if (param.cohort->rule->hasGemm)
    return slicesFault() << "its rule multiplies whole matrices";
  if (layout.sliceCount == 1)
    return slicesFault() << "it is not a slice of a larger matrix";
  std::optional<int64_t> side = layout.slicedSide();
  if (!side)
    return slicesFault() << "they divide both of its sides";
  if (!layout.split.empty() && layout.splitDim == side)
    return slicesFault() << "they hold different split blocks";
  for (const MatrixBlock &block : layout.blocks())
    if (block.shape[*side] < block.shape[1 - *side])
      return slicesFault() << "they divide its short side";
  return success();
}

static LogicalResult checkInPlace(const ParamInfo &param) {
  if (!param.op->hasAttr(attr::kInPlace))
    return success();
  const MatrixLayout &layout = param.matrix;
  int64_t side = layout.splitDim;
  DenseSet<int64_t> edges = {0};
  for (const MatrixBlock &block : layout.blocks())
    if (block.runs == 1)
      edges.insert(block.first + block.length);
  bool areWhole =
      layout.slicedSide() == side && !param.op->hasAttr(attr::kKeepsSlices);
  for (int64_t slice = 0; areWhole && slice < layout.sliceCount; ++slice)
    for (Span span : layout.spansOf(slice, side))
      areWhole &= edges.contains(span.inWhole + span.length);
  if (areWhole)
    return success();
  return fault(param.op, DiagId::AuditMatrix)
         << nameOf(param)
         << " is iterated in place, but its slices cut through a matrix";
}

static LogicalResult checkSpread(const ParamInfo &param) {
  const ColorInfo &color = *param.cohort->color;
  int64_t spread = spreadOf(param), coOwners = color.syncSize / color.shardSize;
  if (spread == 1)
    return success();
  // Only then does the written step communicate in `sync` between its matrices.
  if (!param.cohort->maySpread())
    return fault(param.op, DiagId::AuditHang)
           << "the co-owners of " << nameOf(param)
           << " could wait for each other where the step does not say so";
  if (spread < 1 || coOwners % spread != 0)
    return fault(param.op, DiagId::AuditMatrix)
           << "the " << coOwners << " co-owners of " << nameOf(param)
           << " do not divide into sets of " << spread;
  return success();
}

static LogicalResult checkRuns(const ParamInfo &param) {
  auto runs = param.op->getAttrOfType<DenseI64ArrayAttr>(attr::kGramRuns);
  if (!runs)
    return success();
  Orthogonalization iteration =
      param.cohort->rule->orthogonalization.value_or(Orthogonalization());
  bool isCoarse = iteration.iterationType && iteration.iterationType.isBF16();
  int64_t steps = 0;
  for (int64_t run : runs.asArrayRef()) {
    int64_t longest = isCoarse ? 1 : steps == 0 ? 2 : kMaxGramRun;
    if (run < 1 || run > longest)
      return fault(param.op, DiagId::AuditMatrix)
             << "a Gram matrix of " << nameOf(param) << " serves " << run
             << " steps, and is accurate for 1 to " << longest;
    steps += run;
  }
  if (steps != std::ssize(iteration.coefficients))
    return fault(param.op, DiagId::AuditMatrix)
           << nameOf(param) << " is iterated for " << steps
           << " steps instead of " << iteration.coefficients.size();
  return success();
}

LogicalResult checkMatrices(const ModuleInfo &moduleInfo) {
  DenseSet<const ColorInfo *> colorsWithSlices;
  for (const ParamInfo &param : moduleInfo.params)
    if (param.cohort->hasLayers() &&
        (ParamOp(param.op).getSliceOf() || ParamOp(param.op).getShardedOver()))
      colorsWithSlices.insert(param.cohort->color);
  for (const ParamInfo &param : moduleInfo.params)
    if (param.cohort->hasLayers() &&
        (failed(checkOwners(param)) ||
         failed(
             checkCut(param, colorsWithSlices.contains(param.cohort->color))) ||
         failed(checkKeptSlices(param)) || failed(checkInPlace(param)) ||
         failed(checkSpread(param)) || failed(checkRuns(param))))
      return failure();
  return success();
}

} // namespace dtopt::audit
