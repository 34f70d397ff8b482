// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Cuts a layer's blocks into the strided tiles that each member of a team has.

#include "dtopt/Analysis/Tiling.h"

#include "llvm/ADT/STLExtras.h"

#include <map>

namespace dtopt {

llvm::SmallVector<BlockClass, 1> BlockClass::allOf(const MatrixPlan &plan) {
  llvm::SmallVector<BlockClass, 1> classes;
  std::map<MatrixShape, size_t> numbers;
  for (const MatrixBlock &block : plan.layout.blocks()) {
    auto [number, isNew] = numbers.try_emplace(block.shape, classes.size());
    if (isNew)
      classes.push_back({&plan, block.shape, {}});
    classes[number->second].blocks.push_back(block);
  }
  return classes;
}

/// For an all-to-all, the columns that go to each owner lie together. What an
/// owner then gets from all is its columns, row after row.
static std::vector<Tile> tilesOfCut(const MatrixPlan &plan, int64_t member) {
  int64_t columns = plan.layout.local[1];
  int64_t height = plan.ownedBy(0).count / columns;
  int64_t width = plan.operandOf(plan.layout.local).shape[1];
  std::vector<Tile> tiles;
  for (int64_t left = 0; left < columns; left += width)
    tiles.push_back({plan.ownedBy(member).count / columns,
                     std::min(width, columns - left), left, left * height,
                     width, member * height, left, columns});
  return tiles;
}

namespace {

/// Rows or columns that a slice has of a block.
struct Stretch {
  int64_t inSlice, inBlock, length;
};

} // namespace

static std::vector<Stretch> findStretches(const MatrixLayout &layout,
                                          const MatrixBlock &block,
                                          llvm::ArrayRef<Span> spans,
                                          int64_t side) {
  std::vector<Stretch> found;
  for (Span span : spans) {
    if (side != layout.splitDim) {
      found.push_back({span.inBox, span.inWhole, span.length});
      continue;
    }
    int64_t spanEnd = span.inWhole + span.length;
    for (int64_t run =
             std::max<int64_t>(span.inWhole - block.first, 0) / block.period;
         run < block.runs && block.first + run * block.period < spanEnd;
         ++run) {
      int64_t runBegin = block.first + run * block.period;
      int64_t begin = std::max(runBegin, span.inWhole);
      found.push_back({span.inBox + begin - span.inWhole,
                       run * block.length + begin - runBegin,
                       std::min(runBegin + block.length, spanEnd) - begin});
    }
  }
  std::erase_if(found, [](Stretch stretch) { return stretch.length <= 0; });
  return found;
}

/// Locally the tiles form the operands of the GEMMs, unless they are packed.
std::vector<std::vector<Tile>> BlockClass::tilesOf(int64_t member) const {
  if (plan->cut > 1)
    return {tilesOfCut(*plan, member)};
  const MatrixLayout &layout = plan->layout;
  std::vector<Span> rows = layout.spansOf(member, 0),
                    columns = layout.spansOf(member, 1);
  int64_t pitch = layout.shapeOf(member)[1], packed = 0;
  auto [height, width] = plan->operandOf(shape).shape;
  auto inOperand = [&](Stretch stretch, int64_t side) {
    return layout.slicedSide() == side ? stretch.inSlice : stretch.inBlock;
  };
  std::vector<std::vector<Tile>> all;
  for (const MatrixBlock &block : blocks) {
    int64_t above = std::ssize(all) * height;
    std::vector<Tile> &tiles = all.emplace_back();
    std::vector<Stretch> across = findStretches(layout, block, columns, 1);
    for (Stretch down : findStretches(layout, block, rows, 0))
      for (Stretch along : across) {
        int64_t placed =
            (above + inOperand(down, 0)) * width + inOperand(along, 1);
        tiles.push_back({down.length, along.length,
                         down.inSlice * pitch + along.inSlice,
                         plan->isPacked() ? packed : placed,
                         plan->isPacked() ? along.length : width, down.inBlock,
                         along.inBlock, pitch});
        packed += down.length * along.length;
      }
  }
  return all;
}

int64_t BlockClass::localElements() const {
  const MatrixLayout &layout = plan->layout;
  if (!plan->isPacked())
    return count() * plan->operandOf(shape).elements();
  if (layout.split.empty())
    return layout.localElements();
  // Of a block's extent along the split, what lies before `end` in the layer.
  auto before = [](const MatrixBlock &block, int64_t end) {
    int64_t reach = std::max<int64_t>(end - block.first, 0);
    return std::min(reach / block.period * block.length +
                        std::min(reach % block.period, block.length),
                    block.runs * block.length);
  };
  int64_t side = layout.splitDim, most = 0;
  int64_t slices = layout.slicedSide() == 1 - side ? 1 : layout.sliceCount;
  for (int64_t slice = 0; slice < slices; ++slice) {
    int64_t own = 0;
    for (Span span : layout.spansOf(slice, side))
      for (const MatrixBlock &block : blocks)
        own += before(block, span.inWhole + span.length) -
               before(block, span.inWhole);
    most = std::max(most, own);
  }
  return most * layout.local[1 - side];
}

int64_t BlockClass::countOperands() const {
  return plan->route == Route::InPlace && shape[0] * shape[1] > 0
             ? localElements() / (shape[0] * shape[1])
             : count();
}

} // namespace dtopt
