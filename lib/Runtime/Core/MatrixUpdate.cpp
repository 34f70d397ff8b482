#include "MatrixUpdate.h"

#include "Appended.h"
#include "dtopt/Support/Elements.h"

#include <algorithm>

namespace dtopt::runtime {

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
    addBatch(plan.layout.local, 1, patchesOfCut(plan, elements));
  else
    addBlocks(std::ssize(layers));
}

void MatrixUpdate::addBatch(MatrixShape shape, int64_t count,
                            std::vector<Patch> patches) {
  bool isStaged = DTOPT_APPENDED(backend.device, copy_rows) &&
                  countRows(patches) > std::ssize(patches) &&
                  sizeOf(computeType) <= sizeOf(newtonSchulz.type);
  if (!isStaged) {
    batches.push_back(
        {shape, count, {backend.memory, partsOf(patches), count}});
    return;
  }
  int64_t size = plan.operandOf(shape).elements();
  std::vector<dtopt_part> wholes;
  for (int64_t first = 0; first < count * size; first += size)
    wholes.push_back(
        {.count = size, .direction_offset = first, .matrix_offset = first});
  batches.push_back(
      {shape, count, {backend.memory, wholes, count}, std::move(patches)});
}

void MatrixUpdate::addBlocks(int64_t layerCount) {
  // What this rank sees of a layer.
  MatrixLayout layout = plan.layout;
  if (plan.keepsSlices)
    layout.sliceCount = 1;
  // The sets of a table have equally many parts.
  struct Open {
    int64_t count = 0;
    std::vector<Patch> patches;
  };
  std::map<std::pair<MatrixShape, int64_t>, Open> open;
  auto close = [&](MatrixShape shape, Open &batch) {
    shape[layout.sliceDim] *= plan.teamSize();
    if (batch.count > 0)
      addBatch(shape, batch.count, std::move(batch.patches));
    batch = {};
  };
  for (const MatrixBlock &block : layout.blocks()) {
    std::vector<Patch> own = patchesOf(layout, block, elements);
    Open &batch = open[{block.shape, countRows(own)}];
    for (int64_t layer = 0; layer < layerCount; ++layer) {
      for (Patch patch : own) {
        patch.direction.offset += layer * layout.localElements();
        patch.matrix.offset += batch.count * block.shape[0] * block.shape[1];
        batch.patches.push_back(patch);
      }
      if (++batch.count == kMaxBatch)
        close(block.shape, batch);
    }
  }
  for (auto &[key, batch] : open)
    close(key.first, batch);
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

void MatrixUpdate::copyPatches(const Blocks &blocks, void *to,
                               Patch::Side Patch::*toSide, void *from,
                               Patch::Side Patch::*fromSide) const {
  for (const Patch &patch : blocks.staged) {
    dtopt_rows rows{.count = patch.rows,
                    .length = patch.length,
                    .type = computeType,
                    .to = elementAt(to, computeType, (patch.*toSide).offset),
                    .from =
                        elementAt(from, computeType, (patch.*fromSide).offset),
                    .to_pitch = (patch.*toSide).pitch,
                    .from_pitch = (patch.*fromSide).pitch};
    check(backend.device.copy_rows(backend.device.self, &rows));
  }
}

void MatrixUpdate::orthogonalize(const Launcher &launcher, const Blocks &blocks,
                                 void *directions, void *workspace) const {
  Operand operand = plan.operandOf(blocks.shape);
  auto places = newtonSchulz.placesIn(workspace, operand, blocks.count);
  dtopt_kernel_arguments arguments{.scale = iteration.extra_scale *
                                            scaleOf(iteration, blocks.shape),
                                   .eps = iteration.eps};
  auto usePlaces = [&] {
    arguments.matrix = plan.tradesRows() ? places.free : places.full;
    void *spare = plan.tradesRows() ? places.full : places.free;
    arguments.direction = blocks.staged.empty() ? directions : spare;
  };
  usePlaces();
  if (!blocks.staged.empty())
    backend.memory.zero(arguments.direction, blocks.count * operand.elements() *
                                                 sizeOf(computeType));
  copyPatches(blocks, arguments.direction, &Patch::matrix, directions,
              &Patch::direction);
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
  usePlaces();
  launcher.onParts(kernels.unpack, arguments, blocks.parts);
  copyPatches(blocks, directions, &Patch::direction, arguments.direction,
              &Patch::matrix);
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
