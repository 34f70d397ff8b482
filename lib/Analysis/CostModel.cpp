#include "dtopt/Analysis/CostModel.h"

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
                                 .forwards = true};
  static constexpr Machine kXpu{.name = "an XPU in f32, 100 Gb/s for each",
                                .flopsPerSecond = 25e12,
                                .memoryBytesPerSecond = 400e9,
                                .node = {50e9, 10e-6},
                                .network = {11e9, 20e-6},
                                .forwards = true};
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

IterationTypes iterationTypesOf(const Target &target, const ParamInfo &param) {
  Builder builder(param.op);
  Type type = param.cohort->orthogonalization->iterationType;
  if (!type)
    type = target.hasTensorCores ? builder.getF16Type()
                                 : ParamOp(param.op).getComputeType();
  auto operand = cast<FloatType>(type);
  return {operand, target.hasTensorCores || type.isF64()
                       ? operand
                       : builder.getF32Type()};
}

int64_t countKeptTensors(const ParamInfo &param) {
  UpdateRuleOpInterface rule = param.cohort->rule;
  return std::ssize(rule.getStateNames()) +
         (ParamOp(param.op).hasMasterCopy() ? 1 : 0);
}

CostModel::CostModel(const Model &model, const Target &target)
    : model(model), target(target), machine(machineOf(target.device)) {}

int64_t CostModel::countNeighbours(const Cohort &cohort, const GroupInfo &group,
                                   int64_t count) const {
  auto [entry, isNew] = neighbours.try_emplace({cohort.holders, &group, count});
  if (!isNew)
    return entry->second;
  // One instance stands for all.
  Rank holder = *cohort.holders->firstShared(model.mesh, *cohort.holders);
  int64_t nodeSize = MeshOp(model.meshOp).getNodeSize();
  int64_t node = group.layout.leader(holder) / nodeSize;
  for (int64_t position = 0; position < count; ++position)
    if (group.layout.member(holder, position) / nodeSize == node)
      ++entry->second;
  return entry->second;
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

static double widthOf(FloatType type) {
  return static_cast<double>(bytesOf(type));
}

/// The part of an evenly divided buffer that a member does not keep.
static double othersOf(int64_t members) {
  return 1 - 1 / static_cast<double>(members);
}

Cost CostModel::ofIteration(const ParamInfo &param,
                            const MatrixPlan &matrix) const {
  const Cohort &cohort = *param.cohort;
  double work = matrix.work();
  Cost cost{work, 0, work / machine.flopsPerSecond};
  if (matrix.gathersSlices()) {
    int64_t slices = matrix.layout.sliceCount;
    return cost += ofTraffic(cohort, *cohort.sliceGroup, slices,
                             static_cast<double>(
                                 (slices - 1) * matrix.layout.localElements()) *
                                 widthOf(ParamOp(param.op).getComputeType()),
                             1);
  }
  int64_t members = matrix.teamSize();
  if (members == 1)
    return cost;
  // An all-reduce counts as two collectives: one for each run, and the norm's.
  auto runs = static_cast<double>(matrix.runs.size());
  double trades = matrix.tradesRows() ? 2 : 0, elements = 0;
  for (const MatrixBlock &block : matrix.layout.blocks()) {
    Operand operand = matrix.operandOf(block.shape);
    elements += 2 * runs * std::pow(operand.side(), 2) +
                trades * static_cast<double>(operand.elements());
  }
  double bytes = elements * othersOf(members) *
                 widthOf(iterationTypesOf(target, param).storage);
  return cost += ofTraffic(cohort,
                           matrix.keepsSlices ? *cohort.sliceGroup
                                              : *cohort.color->shard,
                           members, bytes, 2 * (runs + 1) + trades);
}

Cost CostModel::ofBucket(const ParamInfo &param, double elements,
                         double owned) const {
  const Cohort &cohort = *param.cohort;
  const ColorInfo &color = *cohort.color;
  ParamOp op = param.op;
  double gradient = widthOf(op.getGradientType()),
         weight = widthOf(op.getElementType()),
         compute = widthOf(op.getComputeType());

  double touched = gradient + 2 * weight +
                   2 * static_cast<double>(countKeptTensors(param)) * compute;
  // A direction is made, measured, packed, unpacked and applied.
  if (cohort.orthogonalization)
    touched +=
        5 * compute + 2 * widthOf(iterationTypesOf(target, param).storage);
  Cost cost{.seconds = (elements * gradient + owned * touched) /
                       machine.memoryBytesPerSecond};

  double published = machine.forwards
                         ? elements - owned
                         : owned * static_cast<double>(color.shardSize - 1);
  cost += ofTraffic(cohort, *color.shard, color.shardSize,
                    (elements - owned) * gradient + published * weight, 2);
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
