// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// In a loop over batches, the views of scratch memory are apart and in bounds,
// and each op stays within those that it is given. Sizes grow evenly with the
// layers of a batch, so the smallest and the largest batch stand for all.

#include "Routines.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

#include <map>

using namespace mlir;

namespace dtopt::audit {

using sched::Access;
using Range = std::pair<uint64_t, uint64_t>;

/// a·b + c. What overflows, or was negative, is beyond every bound.
static uint64_t times(uint64_t a, uint64_t b, uint64_t c = 0) {
  return llvm::SaturatingMultiplyAdd(a, b, c);
}

SmallVector<Tile> tilesOfMember(sched::TilesOp tiles, int64_t member) {
  size_t each = tiles.getTable().size() / tiles.getMembers();
  SmallVector<Tile> found;
  for (ArrayRef<int64_t> t = tiles.getTable().slice(member * each, each);
       !t.empty(); t = t.drop_front(sched::TilesOp::kTileWords))
    if (t[0] > 0 && t[1] > 0)
      found.push_back({t[0], t[1], t[2], t[3], t[4], t[5], t[6], t[7]});
  return found;
}

MatrixShape ownedShapeOf(const ParamInfo &param, int64_t member) {
  int64_t cut = cutOf(param);
  if (cut == 1)
    return param.matrix.shapeOf(member);
  auto [rows, columns] = param.matrix.local;
  int64_t each = llvm::divideCeilSigned(rows, cut);
  return {std::min(each, rows - member * each), columns};
}

uint64_t LayerLoop::countOf(Value parts, uint64_t layers) const {
  if (parts.getDefiningOp<sched::RoundsOp>())
    return llvm::divideCeil(layers, sched::LayoutOp(layout).getRound());
  return parts == sched::ForEachBatchOp(op).getParts() ? layers : 0;
}

std::optional<Range> LayerLoop::rangeOf(Value index, uint64_t layers,
                                        int depth) const {
  if (depth < 0)
    return std::nullopt;
  if (std::optional<int64_t> number = getConstantIntValue(index))
    return Range(*number, *number);
  Operation *source = index.getDefiningOp();
  if (scf::ForOp loop = scf::getForInductionVarOwner(index)) {
    std::optional<Range> end = rangeOf(loop.getUpperBound(), layers, depth - 1),
                         step = rangeOf(loop.getStep(), layers, depth - 1);
    if (isZeroInteger(loop.getLowerBound()) && end && step && step->first > 0 &&
        end->first > 0 && step->first == step->second &&
        end->first == end->second)
      return Range(0, (end->first - 1) / step->first * step->first);
  } else if (isa_and_present<sched::CountOp>(source)) {
    if (uint64_t count = countOf(source->getOperand(0), layers))
      return Range(count, count);
  } else if (isa_and_present<sched::PositionOp>(source)) {
    if (source->getOperand(0).getDefiningOp<sched::SpreadOp>())
      return Range(0, sched::LayoutOp(layout).getSpread() - 1);
  } else if (isa_and_present<arith::MulIOp>(source)) {
    std::optional<Range> a = rangeOf(source->getOperand(0), layers, depth - 1),
                         b = rangeOf(source->getOperand(1), layers, depth - 1);
    if (a && b)
      return Range(times(a->first, b->first), times(a->second, b->second));
  }
  return std::nullopt;
}

bool LayerLoop::isOwn(sched::LaunchOp launch) const {
  if (!launch.getMember())
    return members == 1;
  auto position = launch.getMember().getDefiningOp<sched::PositionOp>();
  return position && position.getGroup() == sched::ForEachBatchOp(op).getTeam();
}

/// Its elements, or 0 if it is not known to lie within the batch's memory.
static uint64_t sizeOf(const LayerLoop &loop, Value buffer, uint64_t layers) {
  if (auto slice = buffer.getDefiningOp<sched::SliceOp>()) {
    std::optional<Range> first = loop.rangeOf(slice.getFirst(), layers),
                         count = loop.rangeOf(slice.getCount(), layers);
    return first && count && slice.getSource() == rootOf(buffer) &&
                   times(first->second, 1, count->second) <=
                       sizeOf(loop, slice.getSource(), layers)
               ? count->first
               : 0;
  }
  if (kindOf(buffer) == sched::BufferKind::SmallState)
    return sched::LayoutOp(loop.layout).getSmall();
  auto view = rootOf(buffer).getDefiningOp<sched::ScratchOp>();
  return view ? times(loop.countOf(view.getParts(), layers),
                      sched::countStaticElements(view.getType()))
              : 0;
}

static LogicalResult checkViews(const LayerLoop &loop) {
  sched::ForEachBatchOp op = loop.op;
  std::multimap<uint64_t, sched::ScratchOp> views;
  op.walk(
      [&](sched::ScratchOp view) { views.emplace(view.getOffset(), view); });
  uint64_t end = 0;
  for (auto [offset, view] : views) {
    uint64_t bytes =
        llvm::divideCeil(view.getType().getElementTypeBitWidth(), 8);
    if (offset < end || offset % bytes != 0 ||
        loop.countOf(view.getParts(), 1) == 0)
      return fault(view, DiagId::AuditRoutine)
             << "this view overlaps another, or is not aligned in its batch's "
                "memory";
    uint64_t sharers = view.getParts() == op.getParts()
                           ? 1
                           : sched::LayoutOp(loop.layout).getRound();
    end = times(
        1, offset,
        llvm::divideCeil(
            times(sched::countStaticElements(view.getType()), bytes), sharers));
    if (end > sched::LayoutOp(loop.layout).getScratch())
      return fault(view, DiagId::AuditRoutine)
             << "this view ends beyond the scratch memory of "
             << op.getLayoutAttr();
  }
  return success();
}

/// Whether the tiles are those of the layer's blocks of the launch's shape, and
/// stay within what each access may reach of one part or matrix.
static bool fits(const LayerLoop &loop, sched::LaunchOp launch,
                 sched::TilesOp tiles, ArrayRef<Use> uses) {
  ArrayRef<int64_t> shape = *launch.getShape();
  std::optional<Range> member = Range();
  if (!loop.isOwn(launch))
    member = launch.getMember()
                 ? loop.rangeOf(launch.getMember(),
                                sched::LayoutOp(loop.layout).getAtOnce())
                 : std::nullopt;
  if (!member || member->second >= loop.members ||
      tiles.getMembers() != loop.members ||
      tiles.getBlocksAttr().getInt() != shape[0] ||
      shape[0] != llvm::count_if(loop.param.matrix.blocks(),
                                 [&](const MatrixBlock &block) {
                                   return ArrayRef<int64_t>(block.shape) ==
                                          shape.drop_front();
                                 }))
    return false;
  llvm::SmallSetVector<Access, 8> accesses;
  for (const Use &use : uses)
    accesses.insert(sched::plainFormOf(use.access));
  uint64_t area = 0, matrix = shape[1] * shape[2];
  for (int64_t each = 0; each < tiles.getMembersAttr().getInt(); ++each)
    for (const Tile &tile : tilesOfMember(tiles, each)) {
      MatrixShape owned = ownedShapeOf(loop.param, each);
      area = times(tile.rows, tile.columns, area);
      auto endOf = [&](uint64_t offset, uint64_t pitch) {
        return times(tile.rows - 1, pitch, times(offset, 1, tile.columns));
      };
      for (Access access : accesses)
        if (access == Access::Bucket || access == Access::State
                ? !loop.isOwn(launch) || tile.pitch != owned[1] ||
                      launch.getParts().getDefiningOp() ||
                      endOf(tile.offset, tile.pitch) >
                          static_cast<uint64_t>(owned[0] * owned[1])
            : access == Access::Local
                ? endOf(tile.localOffset, tile.localPitch) > tiles.getLocal()
            : access == Access::Whole
                ? endOf(times(tile.row, shape[2], tile.column), shape[2]) >
                      matrix
            : access == Access::Row    ? tile.rows > shape[1] - tile.row
            : access == Access::Column ? tile.columns > shape[2] - tile.column
                                       : access == Access::Diagonal)
          return false;
    }
  return area == shape[0] * matrix;
}

/// The elements that a launch needs in a buffer.
static uint64_t reachOf(const LayerLoop &loop, sched::LaunchOp launch,
                        sched::TilesOp tiles, const Use &use, uint64_t layers) {
  constexpr uint64_t kUnknown = -1;
  if (sched::isKept(use.access) !=
      (kindOf(use.buffer) == sched::BufferKind::SmallState))
    return kUnknown;
  std::array<uint64_t, 3> shape = {1, 1, kUnknown};
  if (launch.getShape())
    llvm::copy(*launch.getShape(), shape.begin());
  else if (std::optional<Range> length =
               launch.getLength() ? loop.rangeOf(launch.getLength(), layers)
                                  : std::nullopt)
    shape[2] = length->second;
  auto [blocks, height, width] = shape;
  uint64_t parts =
      launch.getParts() ? loop.countOf(launch.getParts(), layers) : 1;
  uint64_t matrices = times(sched::isKept(use.access) ? 1 : parts, blocks);
  // Each block of a grid has its own totals.
  std::array<uint64_t, 2> grid = {1, 1};
  if (launch.getGrid() && isa<sched::AccumulateOp>(use.op))
    llvm::copy(*launch.getGrid(), grid.begin());
  switch (sched::plainFormOf(use.access)) {
  case Access::Local:
    return times(parts, tiles.getLocal());
  case Access::Whole:
    return isa<sched::SumRowsOp>(use.op)
               ? kUnknown
               : times(matrices, times(height, width));
  case Access::Diagonal:
    return width == 1 ? times(matrices, times(height, height)) : kUnknown;
  case Access::Row:
    return grid[0] == 1 ? times(matrices, height) : kUnknown;
  case Access::Column:
    return times(matrices, times(grid[1], width));
  default:
    return times(matrices, times(grid[0], grid[1]));
  }
}

static LogicalResult checkLaunch(const LayerLoop &loop,
                                 sched::LaunchOp launch) {
  SmallVector<Use> uses = loop.schedule.usesOf(launch);
  auto tiles = loop.schedule.find<sched::TilesOp>(launch.getTilesAttr());
  if ((launch.getParts() &&
       (loop.countOf(launch.getParts(), 1) == 0 || !launch.getShape())) ||
      (tiles && !fits(loop, launch, tiles, uses)))
    return fault(launch, DiagId::AuditMatrix)
           << "this launch does not go over the blocks of "
           << nameOf(loop.param);
  for (const Use &use : uses)
    for (uint64_t layers :
         {uint64_t{1}, sched::LayoutOp(loop.layout).getAtOnce()})
      if (!llvm::is_contained({Access::Bucket, Access::State, Access::Uniform},
                              sched::plainFormOf(use.access)) &&
          reachOf(loop, launch, tiles, use, layers) >
              sizeOf(loop, use.buffer, layers))
        return fault(launch, DiagId::AuditRoutine)
               << "this launch may reach beyond a view that it finds by "
               << stringifyEnum(use.access);
  return success();
}

LogicalResult checkBounds(const LayerLoop &loop) {
  uint64_t atOnce = sched::LayoutOp(loop.layout).getAtOnce();
  auto check = [&](Operation *op) -> WalkResult {
    if (auto launch = dyn_cast<sched::LaunchOp>(op))
      return checkLaunch(loop, launch);
    if (!isa<sched::ZeroOp, sched::AllGatherOp, sched::AllToAllOp>(op))
      return WalkResult::advance();
    uint64_t input = sizeOf(loop, op->getOperand(0), atOnce);
    uint64_t members = op->getOperands().back().getDefiningOp<sched::SpreadOp>()
                           ? sched::LayoutOp(loop.layout).getSpread()
                           : loop.members;
    // An all-to-all divides its whole buffer: a layer's rows, or else rounds.
    uint64_t unit = sizeOf(loop, op->getOperand(0), 1);
    if (isa<sched::ZeroOp>(op) ? input > 0
        : isa<sched::AllGatherOp>(op)
            ? sizeOf(loop, op->getOperand(1), atOnce) == times(input, members)
            : sizeOf(loop, op->getOperand(1), atOnce) == input &&
                  unit % members == 0 &&
                  (atOnce == 1 || goesToOwners(loop.param)))
      return WalkResult::advance();
    return fault(op, DiagId::AuditRoutine)
           << "the sizes of this " << op->getName().stripDialect()
           << " do not fit its views and its team";
  };
  return failure(failed(checkViews(loop)) ||
                 loop.op->walk(check).wasInterrupted());
}

} // namespace dtopt::audit
