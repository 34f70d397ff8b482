#include "MatrixUpdate.h"

#include "dtopt/Support/Elements.h"

#include <algorithm>

namespace dtopt::runtime {

MatrixLayout layoutOf(const Manifest &manifest,
                      const dtopt_param_record &param) {
  return {{param.rows, param.columns},
          param.slice_count,
          param.slice_dim,
          manifest.read<int64_t>(param.split),
          param.split_dim,
          param.split_join != 0};
}

/// Where a block lies among a layer's slices, which are `sliceStride` apart:
/// the rows in which each of its runs overlaps each slice.
static std::vector<dtopt_part> partsOf(const MatrixLayout &layout,
                                       const MatrixBlock &block,
                                       int64_t sliceStride) {
  std::vector<dtopt_part> parts;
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
      // Whole rows follow each other on both sides.
      if (size[1] == layout.local[1] && size[1] == block.shape[1])
        size = {1, size[0] * size[1]};
      for (int64_t row = 0; row < size[0]; ++row)
        parts.push_back({.count = size[1],
                         .direction_offset =
                             slice * sliceStride +
                             (inSlice[0] + row) * layout.local[1] + inSlice[1],
                         .matrix_offset =
                             (inBlock[0] + row) * block.shape[1] + inBlock[1]});
    }
  return parts;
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
                           const MatrixLayout &layout,
                           std::vector<dtopt_part> layers)
    : backend(backend), kernels(bucket.kernels), iteration(bucket.iteration),
      computeType(static_cast<dtopt_dtype>(bucket.compute_type)),
      newtonSchulz{manifest.read<double>(iteration.coefficients),
                   static_cast<dtopt_dtype>(iteration.workspace_type),
                   static_cast<dtopt_dtype>(iteration.operand_type)},
      elements(std::ssize(layers) * layout.localElements()),
      scratchLayout(layout.scratch(std::ssize(layers), sizeOf(computeType),
                                   sizeOf(newtonSchulz.type))) {
  if (layout.sliceCount > 1)
    slices = &groups.instance(iteration.slice_group);
  for (int64_t index = 0; index < std::ssize(layers); ++index)
    layers[index].direction_offset = index * layout.localElements();
  layerParts = PartTable(backend.memory, layers);
  if (slices) {
    for (dtopt_part &layer : layers)
      layer.direction_offset += slices->position * elements;
    ownSlices = PartTable(backend.memory, layers);
  }
  addBlocks(layout, std::ssize(layers));
}

void MatrixUpdate::addBlocks(const MatrixLayout &layout, int64_t layerCount) {
  // The sets of a table have equally many parts.
  std::map<std::pair<MatrixShape, int64_t>, std::vector<dtopt_part>> open;
  auto close = [&](const auto &key, std::vector<dtopt_part> &parts) {
    if (int64_t count = std::ssize(parts) / key.second; count > 0)
      batches.push_back({key.first, count, {backend.memory, parts, count}});
    parts.clear();
  };
  for (const MatrixBlock &block : layout.blocks()) {
    std::vector<dtopt_part> own = partsOf(layout, block, elements);
    std::pair key(block.shape, int64_t{std::ssize(own)});
    std::vector<dtopt_part> &parts = open[key];
    for (int64_t layer = 0; layer < layerCount; ++layer) {
      int64_t place = std::ssize(parts) / key.second;
      for (dtopt_part part : own) {
        part.direction_offset += layer * layout.localElements();
        part.matrix_offset += place * block.shape[0] * block.shape[1];
        parts.push_back(part);
      }
      if (place + 1 == kMaxBatch)
        close(key, parts);
    }
  }
  for (auto &[key, parts] : open)
    close(key, parts);
}

int64_t MatrixUpdate::largestBatch() const {
  return std::ranges::max_element(batches, {}, &Blocks::count)->count;
}

void MatrixUpdate::run(const Launcher &launcher,
                       dtopt_kernel_arguments arguments, void *scratch) const {
  void *whole = static_cast<char *>(scratch) + scratchLayout.slices;
  void *workspace = static_cast<char *>(scratch) + scratchLayout.iteration;
  arguments.direction = scratch;
  launcher.onParts(kernels.direction, arguments, layerParts);
  // Each slice's owner repeats the iteration, so nothing has to travel back.
  if (slices)
    backend.run({.kind = DTOPT_ALL_GATHER,
                 .group = slices->handle,
                 .type = computeType,
                 .count = elements,
                 .input = scratch,
                 .output = whole});
  for (const Blocks &blocks : batches) {
    dtopt_kernel_arguments onBlocks{.direction = whole,
                                    .matrix = workspace,
                                    .scale = iteration.extra_scale *
                                             scaleOf(iteration, blocks.shape),
                                    .eps = iteration.eps};
    launcher.reduce(kernels.measure, onBlocks, blocks.parts);
    onBlocks.totals = launcher.finishSums(blocks.count);
    launcher.onParts(kernels.pack, onBlocks, blocks.parts);
    onBlocks.matrix =
        newtonSchulz.run(backend.device, blocks.shape, blocks.count, workspace);
    launcher.onParts(kernels.unpack, onBlocks, blocks.parts);
  }
  arguments.direction = whole;
  launcher.onParts(kernels.apply, arguments, slices ? ownSlices : layerParts);
}

} // namespace dtopt::runtime
