#include "MatrixUpdate.h"

#include "dtopt/Support/Elements.h"

#include <algorithm>

namespace dtopt::runtime {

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

static void *findTeam(const Groups &groups, const dtopt_bucket_record &bucket,
                      const MatrixPlan &plan, int64_t member) {
  if (plan.keepsSlices)
    return groups.instance(bucket.iteration.slice_group).handle;
  if (plan.cut == 1)
    return nullptr;
  return groups.team(bucket.shard_group,
                     groups.instance(bucket.shard_group).position - member,
                     plan.cut);
}

MatrixUpdate::MatrixUpdate(Backend &backend, const Manifest &manifest,
                           const Groups &groups,
                           const dtopt_bucket_record &bucket,
                           const MatrixPlan &plan, int64_t member,
                           std::vector<dtopt_part> layers)
    : backend(backend), plan(plan), kernels(bucket.kernels),
      iteration(bucket.iteration),
      computeType(static_cast<dtopt_dtype>(bucket.compute_type)),
      newtonSchulz{
          manifest.read<std::array<double, 3>>(
              {iteration.coefficients.begin, iteration.coefficients.count / 3}),
          plan.runs, static_cast<dtopt_dtype>(iteration.workspace_type),
          static_cast<dtopt_dtype>(iteration.operand_type),
          findTeam(groups, bucket, plan, member)},
      elements(std::ssize(layers) * layers.front().count),
      scratchLayout(plan.scratch(std::ssize(layers), sizeOf(computeType),
                                 sizeOf(newtonSchulz.type))) {
  for (int64_t index = 0; index < std::ssize(layers); ++index)
    layers[index].direction_offset = index * layers[index].count;
  layerParts = PartTable(backend.memory, layers);
  if (plan.gathersSlices()) {
    slices = &groups.instance(iteration.slice_group);
    for (dtopt_part &layer : layers)
      layer.direction_offset += slices->position * elements;
    ownSlices = PartTable(backend.memory, layers);
  }
  if (plan.cut > 1)
    addRows();
  else
    addBlocks(std::ssize(layers));
}

/// For a trade, the columns that go to each owner are packed together. What an
/// owner then gets from all is its columns, row after row.
void MatrixUpdate::addRows() {
  MatrixShape shape = plan.layout.local;
  std::vector<dtopt_part> parts;
  auto [height, width] = plan.operandOf(shape).shape;
  if (!plan.tradesRows())
    parts.push_back({.count = elements});
  else
    for (int64_t row = 0; row < elements / shape[1]; ++row)
      for (int64_t left = 0; left < shape[1]; left += width)
        parts.push_back(
            {.count = std::min(width, shape[1] - left),
             .direction_offset = row * shape[1] + left,
             .matrix_offset = left * (height / plan.cut) + row * width});
  batches.push_back({shape, 1, {backend.memory, parts}});
}

void MatrixUpdate::addBlocks(int64_t layerCount) {
  // What this rank sees of a layer.
  MatrixLayout layout = plan.layout;
  if (plan.keepsSlices)
    layout.sliceCount = 1;
  // The sets of a table have equally many parts.
  std::map<std::pair<MatrixShape, int64_t>, std::vector<dtopt_part>> open;
  auto close = [&](const auto &key, std::vector<dtopt_part> &parts) {
    MatrixShape shape = key.first;
    shape[layout.sliceDim] *= plan.teamSize();
    if (int64_t count = std::ssize(parts) / key.second; count > 0)
      batches.push_back({shape, count, {backend.memory, parts, count}});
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

void MatrixUpdate::trade(Operand operand, const void *from, void *to) const {
  backend.network.run({.kind = DTOPT_ALL_TO_ALL,
                       .group = newtonSchulz.team,
                       .type = newtonSchulz.type,
                       .count = operand.elements() / plan.cut,
                       .input = from,
                       .output = to});
}

void MatrixUpdate::orthogonalize(const Launcher &launcher, const Blocks &blocks,
                                 void *directions, void *workspace) const {
  Operand operand = plan.operandOf(blocks.shape);
  auto places = newtonSchulz.placesIn(workspace, operand, blocks.count);
  dtopt_kernel_arguments arguments{
      .direction = directions,
      .matrix = plan.tradesRows() ? places.free : places.full,
      .scale = iteration.extra_scale * scaleOf(iteration, blocks.shape),
      .eps = iteration.eps};
  launcher.reduce(kernels.measure, arguments, blocks.parts);
  arguments.totals = launcher.finishSums(blocks.count);
  if (newtonSchulz.team)
    backend.sumScalars(newtonSchulz.team, arguments.totals, blocks.count);
  // Rows and columns of zeros stay zero, and change no others.
  if (plan.cut > 1 && elements < operand.elements())
    backend.memory.zero(arguments.matrix,
                        operand.elements() * sizeOf(newtonSchulz.type));
  launcher.onParts(kernels.pack, arguments, blocks.parts);
  if (plan.tradesRows())
    trade(operand, places.free, places.full);
  places = newtonSchulz.run(backend, operand, blocks.count, workspace);
  if (plan.tradesRows())
    trade(operand, places.full, places.free);
  arguments.matrix = plan.tradesRows() ? places.free : places.full;
  launcher.onParts(kernels.unpack, arguments, blocks.parts);
}

void MatrixUpdate::run(const Launcher &launcher,
                       dtopt_kernel_arguments arguments, void *scratch) const {
  void *whole = static_cast<char *>(scratch) + scratchLayout.slices;
  void *workspace = static_cast<char *>(scratch) + scratchLayout.iteration;
  arguments.direction = scratch;
  launcher.onParts(kernels.direction, arguments, layerParts);
  // Each slice's owner repeats the iteration, so nothing has to travel back.
  if (slices)
    backend.network.run({.kind = DTOPT_ALL_GATHER,
                         .group = slices->handle,
                         .type = computeType,
                         .count = elements,
                         .input = scratch,
                         .output = whole});
  for (const Blocks &blocks : batches)
    orthogonalize(launcher, blocks, whole, workspace);
  arguments.direction = whole;
  launcher.onParts(kernels.apply, arguments, slices ? ownSlices : layerParts);
}

std::vector<MatrixUpdate>
arrangeMatrices(Backend &backend, const Manifest &manifest,
                const Groups &groups, const dtopt_bucket_record &bucket,
                const std::vector<const Slot *> &slots) {
  // Cut layers come first, so that their other owners need not wait. Those of
  // one form go by their first owner, which is the same order for all.
  std::map<std::tuple<bool, MatrixPlan, int64_t>, std::vector<dtopt_part>>
      alike;
  for (const Slot *slot : slots) {
    MatrixPlan plan = matrixPlanOf(manifest, slot->record);
    for (const dtopt_part &part : slot->owned) {
      int64_t member = (part.bucket_offset - slot->record.offset) %
                       plan.layout.localElements() / plan.ownedBy(0).count;
      alike[{plan.cut == 1, plan, -member}].push_back(part);
    }
  }
  std::vector<MatrixUpdate> matrices;
  for (const auto &[key, layers] : alike) {
    const auto &[isWhole, plan, toFirstOwner] = key;
    int64_t atOnce =
        plan.layersAtOnce(std::ssize(layers), manifest.header.batch_elements);
    for (auto first = layers.begin(); first != layers.end();) {
      auto last = first + std::min<int64_t>(atOnce, layers.end() - first);
      matrices.emplace_back(backend, manifest, groups, bucket, plan,
                            -toFirstOwner, std::vector(first, last));
      first = last;
    }
  }
  return matrices;
}

} // namespace dtopt::runtime
