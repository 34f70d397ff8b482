// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Each target's speeds, and the formulas for GEMMs, collectives and memory
// passes.

#include "dtopt/Analysis/CostModel.h"

#include "dtopt/Support/Strips.h"

#include <cmath>

using namespace mlir;

namespace dtopt {

static const Machine &machineOf(DeviceKind device) {
  static constexpr Machine kCpu{.name = "one core with AVX2, MPI",
                                .flopsPerSecond = 85e9,
                                .memoryBytesPerSecond = 20e9,
                                .node = {2e9, 10e-6},
                                .network = {1e9, 50e-6}};
  static constexpr Machine kCuda{.name = "H100, NVLink, 400 Gb/s for each GPU",
                                 .flopsPerSecond = 450e12,
                                 .memoryBytesPerSecond = 2.8e12,
                                 .node = {350e9, 5e-6},
                                 .network = {45e9, 15e-6},
                                 .gathersInRing = true,
                                 .processors = 132};
  static constexpr Machine kXpu{.name = "an XPU in f32, 100 Gb/s for each",
                                .flopsPerSecond = 25e12,
                                .memoryBytesPerSecond = 400e9,
                                .node = {50e9, 10e-6},
                                .network = {11e9, 20e-6},
                                .gathersInRing = true};
  if (device == DeviceKind::Cpu)
    return kCpu;
  return device == DeviceKind::Cuda ? kCuda : kXpu;
}

Cost &Cost::operator+=(const Cost &other) {
  work += other.work;
  bytesSent += other.bytesSent;
  seconds += other.seconds;
  return *this;
}

int64_t countKeptBytes(const ParamInfo &param, int64_t owned) {
  ParamStorage storage = ParamOp(param.op).getStorage();
  auto bytesIn = [&](Type type) {
    return type ? alignBuffer(owned * type.getIntOrFloatBitWidth() / 8) : 0;
  };
  return param.cohort->rule->countDividedStates() * bytesIn(storage.state) +
         bytesIn(storage.master);
}

int64_t keptBytesPerElement(const ParamInfo &param) {
  const int64_t unpadded = alignBuffer(1);
  return countKeptBytes(param, unpadded) / unpadded;
}

CostModel::CostModel(const ModuleInfo &moduleInfo, const Target &target)
    : moduleInfo(moduleInfo), target(target),
      machine(machineOf(target.device)) {}

int64_t CostModel::countNeighbours(const Cohort &cohort, const GroupInfo &group,
                                   int64_t count) const {
  auto [entry, isNew] = neighbours.try_emplace({cohort.holders, &group, count});
  if (!isNew)
    return entry->second;
  // One instance stands for all.
  Rank holder = *cohort.holders->firstShared(moduleInfo.mesh, *cohort.holders);
  MeshOp mesh = moduleInfo.meshOp;
  auto nodeAt = [&](int64_t position) {
    return mesh.getNodeOf(group.layout.member(holder, position));
  };
  int64_t &fewest = entry->second;
  if (!mesh.getNodesAttr()) {
    int64_t first = nodeAt(0);
    for (int64_t position = 0; position < count; ++position)
      fewest += nodeAt(position) == first ? 1 : 0;
    return fewest;
  }
  fewest = count;
  for (int64_t end = count; end <= group.layout.size(holder); end += count) {
    llvm::SmallDenseMap<int64_t, int64_t> members;
    for (int64_t position = end - count; position < end; ++position)
      ++members[nodeAt(position)];
    for (auto [node, together] : members)
      fewest = std::min(fewest, together);
  }
  return fewest;
}

Cost CostModel::ofTraffic(const Cohort &cohort, const GroupInfo &group,
                          int64_t members, double bytes,
                          double collectives) const {
  if (members == 1)
    return {};
  Link link = machine.node;
  // A collective leaves a node through the adapters of all its members there.
  if (int64_t near = countNeighbours(cohort, group, members); near < members)
    link = {std::min(link.bytesPerSecond, machine.network.bytesPerSecond *
                                              static_cast<double>(near)),
            machine.network.latency};
  double hops = collectives * std::ceil(std::log2(members));
  return {0, bytes, bytes / link.bytesPerSecond + hops * link.latency};
}

static double widthOf(Type type) { return static_cast<double>(bytesOf(type)); }

/// The part of an evenly divided buffer that a member does not keep.
static double othersOf(int64_t members) {
  return 1 - 1 / static_cast<double>(members);
}

int64_t CostModel::scratchBytes(const ParamInfo &param,
                                const MatrixPlan &matrix) const {
  return countScratchBytes(staged.of(param), matrix, target,
                           workTypesOf(target, param));
}

static double oneTriangle(int64_t) { return 0.5; }

static const GroupInfo &teamOf(const Cohort &cohort) {
  return cohort.sliceGroup ? *cohort.sliceGroup : *cohort.color->shard;
}

/// A stage's aggregates take one all-reduce, which counts as two collectives.
/// Each member computes every dtopt.matmul, on gathered operands.
Cost CostModel::ofOtherOps(const ParamInfo &param,
                           const MatrixPlan &matrix) const {
  const RuleStages &stages = staged.of(param);
  int64_t members = matrix.teamSize();
  double work = 0, collectives = 0;
  SetVector<Value> gathered;
  for (const RuleStages::Stage &stage : stages.stages) {
    if (llvm::any_of(stage.loops, [](const RuleStages::Loop &loop) {
          return loop.space == RuleShape::weight() && !loop.aggregates.empty();
        }))
      collectives += 2;
    for (Operation *gemm :
         llvm::make_filter_range(stage.gemms, llvm::IsaPred<MatmulOp>)) {
      for (const MatrixBlock &block : matrix.layout.blocks()) {
        auto left = RuleShape::of(gemm->getOperand(0)).sizesFor(block.shape);
        auto right = RuleShape::of(gemm->getOperand(1)).sizesFor(block.shape);
        work += 2 * static_cast<double>(left[0] * left[1]) *
                static_cast<double>(right[1]);
      }
      for (Value root :
           llvm::map_range(gemm->getOperands(), RuleStages::rootOf))
        if (stages.spaceOf(root) == RuleShape::weight() &&
            !root.getDefiningOp<MatmulOp>())
          gathered.insert(root);
    }
  }
  auto gathers = static_cast<double>(gathered.size());
  double bytes =
      gathers * widthOf(ParamOp(param.op).getComputeType()) *
      static_cast<double>((members - 1) * matrix.layout.localElements());
  Cost cost{work, 0, work / machine.flopsPerSecond};
  return cost += ofTraffic(*param.cohort, teamOf(*param.cohort), members, bytes,
                           collectives + gathers);
}

double CostModel::countWorkDone(const MatrixPlan &matrix) const {
  if (machine.processors == 0)
    return matrix.work(oneTriangle);
  // An owner may have few layers in a bucket, so only their blocks are batched.
  int64_t batch = std::ssize(matrix.layout.blocks());
  return matrix.work([&](int64_t side) {
    auto rows =
        static_cast<double>(chooseStripRows(batch, side, machine.processors));
    return (1 + rows / static_cast<double>(std::max<int64_t>(side, 1))) / 2;
  });
}

Cost CostModel::ofIteration(const ParamInfo &param,
                            const MatrixPlan &matrix) const {
  const Cohort &cohort = *param.cohort;
  Cost cost = ofOtherOps(param, matrix);
  cost += {matrix.work(oneTriangle), 0,
           countWorkDone(matrix) / machine.flopsPerSecond};
  if (!cohort.rule->orthogonalization)
    return cost;
  double width = widthOf(workTypesOf(target, param).storage);
  double bytes = static_cast<double>(matrix.layout.localElements()) * width;
  // A round's collectives serve all of its layers.
  double each = 1 / static_cast<double>(matrix.layersInRound());
  cost += ofTraffic(cohort, *cohort.color->sync, matrix.spread,
                    bytes * othersOf(matrix.spread), each);
  int64_t members = matrix.teamSize();
  double share = othersOf(members) / static_cast<double>(matrix.spread);
  if (matrix.route == Route::ToOwner)
    return cost += ofTraffic(cohort, teamOf(cohort), members, 2 * bytes * share,
                             2 * each);
  if (!matrix.sharesGram())
    return cost;
  // Each run takes an all-reduce.
  auto runs = static_cast<double>(matrix.runs.size());
  double allToAlls = matrix.reshardsToColumns() ? 2 : 0, elements = 0;
  for (const MatrixBlock &block : matrix.layout.blocks()) {
    Operand operand = matrix.operandOf(block.shape);
    elements += 2 * runs * std::pow(operand.side(), 2) +
                allToAlls * static_cast<double>(operand.elements());
  }
  return cost +=
         ofTraffic(cohort, teamOf(cohort), members, elements * share * width,
                   (2 * runs + allToAlls) * each);
}

double CostModel::ofPasses(const ParamInfo &param, double owned) const {
  const Cohort &cohort = *param.cohort;
  ParamOp op = param.op;
  double compute = widthOf(op.getComputeType());
  double touched = widthOf(op.getGradientType()) +
                   2 * widthOf(op.getElementType()) +
                   2 * static_cast<double>(keptBytesPerElement(param));
  // A direction is written and read, and so are the iteration's operands.
  if (cohort.hasLayers())
    touched += 2 * compute;
  if (cohort.rule->orthogonalization)
    touched += 2 * widthOf(workTypesOf(target, param).storage);
  return owned * touched / machine.memoryBytesPerSecond;
}

/// Unlike a collective, it passes only through the owner's own adapter.
Cost CostModel::ofAllToAll(const Cohort &cohort, double bytes) const {
  const ColorInfo &color = *cohort.color;
  auto others = static_cast<double>(color.shardSize - 1);
  auto near = static_cast<double>(
      countNeighbours(cohort, *color.shard, color.shardSize) - 1);
  return {0, bytes,
          bytes / others *
              (near / machine.node.bytesPerSecond +
               (others - near) / machine.network.bytesPerSecond)};
}

Cost CostModel::ofBucket(const ParamInfo &param, double elements,
                         double owned) const {
  const Cohort &cohort = *param.cohort;
  const ColorInfo &color = *cohort.color;
  ParamOp op = param.op;
  double gradient = widthOf(op.getGradientType()),
         weight = widthOf(op.getElementType());
  double zeroed = color.hasHostGradients ? 0 : elements * gradient;
  // Each element is copied into the staging buffer or out of it.
  double staged = cohort.isStaged() ? 2 * elements * weight : 0;
  Cost cost{.seconds = (zeroed + staged) / machine.memoryBytesPerSecond +
                       ofPasses(param, owned)};

  double summed = color.isReduced ? 0 : gradient;
  double trips = color.isReduced ? 1 : 2;
  double foreign = elements - owned;
  if (target.shardsMatrices(param)) {
    // An owner's side of the all-to-all takes longer than a shard's.
    cost += ofAllToAll(cohort,
                       owned * othersOf(color.shardSize) * (summed + weight));
    owned = elements / static_cast<double>(color.shardSize);
    foreign = elements - owned;
  }
  double gathered = machine.gathersInRing
                        ? foreign
                        : owned * static_cast<double>(color.shardSize - 1);
  cost += ofTraffic(cohort, *color.shard, color.shardSize,
                    foreign * summed + gathered * weight, trips);
  if (color.isReduced)
    return cost;
  if (int64_t coOwners = color.syncSize / color.shardSize; coOwners > 1) {
    bool isNear =
        countNeighbours(cohort, *color.sync, color.syncSize) == color.syncSize;
    const Link &link = isNear ? machine.node : machine.network;
    double bytes = 2 * othersOf(coOwners) * owned * gradient;
    cost += {0, bytes,
             bytes / link.bytesPerSecond +
                 2 * std::ceil(std::log2(coOwners)) * link.latency};
  }
  return cost;
}

} // namespace dtopt
