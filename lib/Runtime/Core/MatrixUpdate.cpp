#include "MatrixUpdate.h"

#include "dtopt/Support/Elements.h"

#include <algorithm>

namespace dtopt::runtime {

/// Where a block lies among the slices, which follow each other in memory: the
/// overlap of each of its runs with each slice.
static std::vector<dtopt_tile> tilesOf(const MatrixLayout &layout,
                                       const MatrixBlock &block) {
  std::vector<dtopt_tile> tiles;
  for (int64_t run = 0; run < block.runs; ++run)
    for (int64_t slice = 0; slice < layout.sliceCount; ++slice) {
      MatrixShape sliceBegin = {0, 0};
      sliceBegin[layout.sliceDim] = slice * layout.local[layout.sliceDim];
      int64_t dim = layout.splitDim,
              runBegin = block.first + run * block.period;
      int64_t begin = std::max(runBegin, sliceBegin[dim]);
      int64_t end = std::min(runBegin + block.length,
                             sliceBegin[dim] + layout.local[dim]);
      if (begin >= end)
        continue;
      MatrixShape size = layout.local, inSlice = {0, 0}, inBlock = sliceBegin;
      size[dim] = end - begin;
      inSlice[dim] = begin - sliceBegin[dim];
      inBlock[dim] = run * block.length + begin - runBegin;
      tiles.push_back({inBlock[0], inBlock[1], size[0], size[1],
                       slice * layout.localElements() +
                           inSlice[0] * layout.local[1] + inSlice[1],
                       layout.local[1]});
    }
  return tiles;
}

static double scaleOf(const dtopt_iteration_record &iteration,
                      MatrixShape shape) {
  auto outputs = static_cast<double>(shape[iteration.input_major]);
  auto inputs = static_cast<double>(shape[1 - iteration.input_major]);
  switch (iteration.scale) {
  case DTOPT_SCALE_SPECTRAL:
    return std::sqrt(outputs / inputs);
  case DTOPT_SCALE_MATCH_ADAMW:
    return 0.2 * std::sqrt(std::max(outputs, inputs));
  default:
    return std::sqrt(std::max(1.0, outputs / inputs));
  }
}

MatrixUpdate::MatrixUpdate(const Backend &backend, const Manifest &manifest,
                           const Groups &groups,
                           const dtopt_bucket_record &bucket,
                           const dtopt_param_record &param)
    : backend(backend), kernels(bucket.kernels), iteration(bucket.iteration),
      computeType(static_cast<dtopt_dtype>(bucket.compute_type)),
      coefficients(manifest.read<double>(iteration.coefficients)) {
  MatrixLayout layout{{param.rows, param.columns},
                      param.slice_count,
                      param.slice_dim,
                      manifest.read<int64_t>(param.split),
                      param.split_dim,
                      param.split_join != 0};
  if (layout.sliceCount > 1)
    slices = &groups.instance(iteration.slice_group);
  scratchLayout = layout.scratch(
      sizeOf(computeType),
      sizeOf(static_cast<dtopt_dtype>(iteration.workspace_type)));
  for (const MatrixBlock &block : layout.blocks())
    blocks.push_back({block.shape, tilesOf(layout, block)});
}

void MatrixUpdate::run(dtopt_kernel_arguments arguments, void *scratch) const {
  void *whole = static_cast<char *>(scratch) + scratchLayout.slices;
  arguments.direction = scratch;
  backend.launch(kernels.direction, arguments);
  if (slices) {
    // Each slice's owner repeats the iteration, so nothing has to travel back.
    backend.run({.kind = DTOPT_ALL_GATHER,
                 .group = slices->handle,
                 .type = computeType,
                 .count = arguments.count,
                 .input = scratch,
                 .output = whole});
    arguments.direction =
        elementAt(whole, computeType, slices->position * arguments.count);
  }
  for (const Block &block : blocks) {
    dtopt_orthogonalization work{
        .rows = block.shape[0],
        .columns = block.shape[1],
        .data = whole,
        .data_type = computeType,
        .tiles = block.tiles.data(),
        .tile_count = block.tiles.size(),
        .coefficients = coefficients.data(),
        .steps = coefficients.size() / 3,
        .eps = iteration.eps,
        .scale = iteration.extra_scale * scaleOf(iteration, block.shape),
        .operand_type = static_cast<dtopt_dtype>(iteration.operand_type),
        .workspace = static_cast<char *>(scratch) + scratchLayout.iteration,
        .workspace_type = static_cast<dtopt_dtype>(iteration.workspace_type)};
    check(backend.device.orthogonalize(backend.device.self, &work));
  }
  backend.launch(kernels.apply, arguments);
}

} // namespace dtopt::runtime
