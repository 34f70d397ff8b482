// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Each layout is that of its parameters, and an update's tiles cover it.

#include "Routines.h"

#include <map>

using namespace mlir;

namespace dtopt::audit {

/// What of the layout does not fit the parameter, if anything.
static StringRef findMisfit(sched::LayoutOp layout, const ParamInfo &param) {
  const MatrixLayout &matrix = param.matrix;
  int64_t cut = cutOf(param), small = 0;
  SmallVector<int64_t> offsets;
  for (const RuleInfo::State &state : param.cohort->rule->states) {
    offsets.push_back(state.shape == RuleShape::weight() ? -1 : small);
    if (offsets.back() >= 0 && matrix.localElements() > 0)
      for (const MatrixBlock &block : matrix.blocks())
        small += llvm::product_of(state.shape.sizesFor(block.shape));
  }
  auto differs = [](IntegerAttr stated, int64_t right) {
    return stated.getInt() != right;
  };
  if (differs(layout.getElementsAttr(), matrix.localElements()))
    return "elements";
  if (differs(layout.getOwnersAttr(), cut))
    return "owners";
  if (differs(layout.getShareAttr(),
              llvm::divideCeilSigned(matrix.local[0], cut) * matrix.local[1]))
    return "share";
  if (layout.getTeam() != (cut > 1                 ? sched::Team::Owners
                           : matrix.sliceCount > 1 ? sched::Team::Slices
                                                   : sched::Team::None))
    return "team";
  int64_t round =
      spreadOf(param) * (goesToOwners(param) ? matrix.sliceCount : 1);
  if (differs(layout.getSpreadAttr(), spreadOf(param)) ||
      differs(layout.getRoundAttr(), round) ||
      layout.getAtOnceAttr().getInt() % round != 0)
    return "rounds";
  if (differs(layout.getSmallAttr(), small) ||
      layout.getStateOffsets() != ArrayRef(offsets) ||
      layout.getStateShapes().size() != offsets.size())
    return "states";
  return "";
}

LogicalResult checkLayouts(const Schedule &schedule) {
  DenseMap<Attribute, const ParamInfo *> firsts;
  DenseSet<std::tuple<Attribute, const RuleInfo *, int64_t, int64_t, unsigned>>
      checked;
  for (const ParamInfo &param : schedule.moduleInfo.params) {
    if (!param.cohort->hasLayers())
      continue;
    Attribute name = param.op->getAttr(sched::kLayout);
    auto layout = schedule.find<sched::LayoutOp>(name);
    if (!layout)
      return fault(param.op, DiagId::AuditMatrix)
             << nameOf(param) << " has no layout";
    StringRef misfit;
    if (firsts.try_emplace(name, &param).first->second->matrix != param.matrix)
      misfit = "blocks, which are another parameter's too,";
    else if (checked
                 .insert({name, param.cohort->rule, cutOf(param),
                          spreadOf(param), goesToOwners(param)})
                 .second)
      misfit = findMisfit(layout, param);
    if (!misfit.empty())
      return fault(param.op, DiagId::AuditMatrix)
             << "the " << misfit << " of " << printToString(name)
             << " cannot be right for " << nameOf(param);
  }
  auto check = [&](sched::ForEachBatchOp op) -> WalkResult {
    const ParamInfo *param = firsts.lookup(op.getLayoutAttr());
    if (!param || param->matrix.localElements() == 0)
      return WalkResult::advance();
    if (op.getIdle() || op.getFirst())
      return fault(op, DiagId::AuditUpdate)
             << "this loop leaves out some layers";
    LayerLoop loop{
        schedule, op, schedule.find<sched::LayoutOp>(op.getLayoutAttr()),
        *param,
        static_cast<uint64_t>(cutOf(*param) * param->matrix.sliceCount)};
    return success(succeeded(checkBounds(loop)) &&
                   succeeded(checkPartials(loop)));
  };
  return failure(schedule.moduleInfo.module->walk(check).wasInterrupted());
}

/// Write a set of elements as a polynomial: the sum of x^offset over them.
/// Times (1 - x)(1 - x^pitch), only the four corners of a tile are left. So
/// tiles cover a run exactly once if their corners cancel those of the run.
LogicalResult checkCover(const Schedule &schedule, Operation *update,
                         const ParamInfo &param,
                         ArrayRef<sched::LaunchOp> launches) {
  auto tilesOf = [&](sched::LaunchOp launch) {
    return schedule.find<sched::TilesOp>(launch.getTilesAttr());
  };
  bool isCovered = !launches.empty() && llvm::all_of(launches, tilesOf);
  // checkBounds has seen that all agree in these, and stay within the part.
  int64_t members =
      isCovered ? tilesOf(launches[0]).getMembersAttr().getInt() : 0;
  for (int64_t member = 0; member < members && isCovered; ++member) {
    auto [height, pitch] = ownedShapeOf(param, member);
    std::map<int64_t, int64_t> corners;
    auto add = [&](int64_t rows, int64_t columns, int64_t offset,
                   int64_t sign) {
      for (int64_t down : {0, 1})
        for (int64_t right : {0, 1})
          corners[offset + down * rows * pitch + right * columns] +=
              down == right ? sign : -sign;
    };
    add(1, height * pitch, 0, -1);
    for (sched::LaunchOp launch : launches)
      for (const Tile &tile : tilesOfMember(tilesOf(launch), member))
        add(tile.rows, tile.columns, tile.offset, 1);
    isCovered = llvm::all_of(llvm::make_second_range(corners),
                             [](int64_t count) { return count == 0; });
  }
  if (isCovered)
    return success();
  return fault(update, DiagId::AuditUpdate)
         << "this update does not write each element of a layer of "
         << printToString(param.op->getAttr(sched::kLayout)) << " exactly once";
}

} // namespace dtopt::audit
