// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Adds up the buckets' costs and memory for each rank, and enforces the memory
// cap.

#include "dtopt/Analysis/Loads.h"

#include "Planner/Methods.h"
#include "dtopt/Dialect/Diagnostics.h"
#include "dtopt/Dialect/RankSampler.h"
#include "dtopt/Support/ExactSum.h"
#include "llvm/Support/FormatVariadic.h"

#include <cmath>

using namespace mlir;

namespace dtopt {

Load &Load::operator+=(const Load &other) {
  cost += other.cost;
  memory.parameters += other.memory.parameters;
  memory.gradients += other.memory.gradients;
  memory.state += other.memory.state;
  // Batches of matrices are worked on one at a time.
  memory.scratch = std::max(memory.scratch, other.memory.scratch);
  memory.terms = std::max(memory.terms, other.memory.terms);
  return *this;
}

Assignment assignmentOf(const ModuleInfo &moduleInfo, const Plan &plan) {
  Assignment assignment(moduleInfo.params.size());
  for (const Bucket &bucket : plan.buckets)
    for (const Slot &slot : bucket.slots)
      assignment[slot.param->index] = {slot.matrix, slot.owners};
  return assignment;
}

static const ParamInfo &firstOf(const Bucket &bucket) {
  return *bucket.slots.front().param;
}

/// A matrix rule's padding has no owner.
static int64_t countOwnedElements(const Bucket &bucket) {
  if (!bucket.cohort->hasLayers())
    return bucket.size;
  int64_t elements = 0;
  for (const Slot &slot : bucket.slots)
    elements += slot.param->elements;
  return elements;
}

/// On a holder that owns `owned` of its elements, without any iteration.
static Load loadOf(const CostModel &costs, const Bucket &bucket,
                   int64_t owned) {
  Load load{.memory = {alignBuffer(bucket.size * bytesOf(bucket.paramType))}};
  if (!bucket.cohort->rule)
    return load;
  load.memory.parameters +=
      alignBuffer(bucket.stagingSize * bytesOf(bucket.paramType));
  load.memory.gradients =
      alignBuffer(bucket.size * bytesOf(bucket.gradientType));
  if (costs.target.sumsByAllToAll(firstOf(bucket)))
    load.memory.gradients = load.memory.terms =
        alignBuffer(ExactSumLayout(bucket.size, bucket.shardSize,
                                   bucket.syncSize / bucket.shardSize)
                        .reach *
                    bytesOf(bucket.gradientType));
  load.memory.state = countKeptBytes(firstOf(bucket), owned);
  load.cost = costs.ofBucket(firstOf(bucket),
                             static_cast<double>(countOwnedElements(bucket)),
                             static_cast<double>(owned));
  return load;
}

/// What owning one more element adds.
static Cost costOfOwning(const CostModel &costs, const Bucket &bucket) {
  // Large, so that the difference is not lost in rounding next to the latency.
  constexpr double kMany = 0x1p40;
  Cost cost = costs.ofBucket(firstOf(bucket), kMany, kMany);
  cost += costs.ofBucket(firstOf(bucket), kMany, 0) * -1;
  return cost * (1 / kMany);
}

Loads::Loads(const CostModel &costs, const Plan &plan,
             const Assignment &assignment)
    : costs(costs), holders(costs.moduleInfo.mesh) {
  for (const Bucket &bucket : plan.buckets) {
    Share &share = shares[{bucket.cohort->holders, bucket.shard}];
    if (bucket.cohort->hasLayers()) {
      share.common += loadOf(costs, bucket, 0);
      addOwners(bucket, assignment, share);
    } else {
      share.common += loadOf(costs, bucket, bucket.size / bucket.shardSize);
    }
  }
  for (const auto &[key, share] : shares)
    holders.add(*key.first);
}

void Loads::addOwners(const Bucket &bucket, const Assignment &assignment,
                      Share &share) const {
  std::map<MatrixPlan, std::map<int64_t, int64_t>> layersByOwner;
  std::map<int64_t, int64_t> elementsByOwner, smallByOwner;
  for (const Slot &slot : bucket.slots) {
    if (slot.param->elements == 0)
      continue;
    const auto &[matrix, owners] = assignment[slot.param->index];
    auto &layers = layersByOwner[matrix];
    for (int64_t owner : owners)
      for (int64_t member = 0; member < matrix.cut; ++member) {
        ++layers[owner + member];
        elementsByOwner[owner + member] += matrix.ownedBy(member).count;
      }
  }
  for (const auto &[matrix, counts] : layersByOwner) {
    Cost each = costs.ofIteration(firstOf(bucket), matrix);
    int64_t scratch = costs.scratchBytes(firstOf(bucket), matrix);
    int64_t small = countSmallState(*bucket.cohort->rule, matrix.layout);
    for (auto [owner, layers] : counts) {
      share.byPosition[owner] +=
          {each * static_cast<double>(roundUp(layers, matrix.layersInRound())),
           {.scratch = scratch * matrix.layersAtOnce(
                                     layers, costs.target.batchElements)}};
      smallByOwner[owner] += small * layers;
    }
  }
  Cost each = costOfOwning(costs, bucket);
  for (auto [owner, elements] : elementsByOwner)
    share.byPosition[owner] +=
        {each * static_cast<double>(elements),
         {.state =
              countKeptBytes(firstOf(bucket), elements) +
              alignBuffer(smallByOwner[owner] * bytesOf(bucket.computeType))}};
}

Load Loads::of(Rank rank) const {
  Load total;
  holders.forEachWith(rank, [&](size_t number) {
    const auto &[key, share] = shares.begin()[number];
    total += share.common;
    total +=
        share.byPosition.lookup(key.second->layout.position(rank).value_or(0));
  });
  return total;
}

/// The mean over a bucket's holders, with the least work and no traffic for it.
static Load evenLoadOf(const planner::Methods &methods, const Bucket &bucket) {
  const CostModel &costs = methods.costs;
  if (!bucket.cohort->hasLayers())
    return loadOf(costs, bucket, bucket.size / bucket.shardSize);
  auto shards = static_cast<double>(bucket.shardSize);
  int64_t elements = countOwnedElements(bucket);
  Load load = loadOf(costs, bucket, 0);
  load.cost +=
      costOfOwning(costs, bucket) * (static_cast<double>(elements) / shards);
  load.memory.state =
      countKeptBytes(firstOf(bucket), elements) / bucket.shardSize;
  for (const Slot &slot : bucket.slots) {
    double work = methods.kindOf(*slot.param)->leastWork *
                  static_cast<double>(slot.param->layers) / shards;
    load.cost += {work, 0, work / costs.machine.flopsPerSecond};
  }
  return load;
}

/// The share of the ranks in `ranks` that hold something, if that is known to
/// be spread evenly over them: when all its holders are among them.
static double shareOf(const Mesh &mesh, const RankSet &holders,
                      const RankSet &ranks) {
  double share = 1;
  for (size_t axis = 0; axis < mesh.axisCount(); ++axis) {
    const auto &own = holders.allowed[axis], &all = ranks.allowed[axis];
    auto sizeOf = [&](const std::vector<int64_t> &allowed) {
      return static_cast<double>(allowed.empty() ? mesh.axisSize(axis)
                                                 : std::ssize(allowed));
    };
    if (!all.empty() && (own.empty() || !llvm::includes(all, own)))
      return 0;
    share *= sizeOf(own) / sizeOf(all);
  }
  return share;
}

Load findLowerBound(const CostModel &costs, const Plan &plan) {
  const ModuleInfo &moduleInfo = costs.moduleInfo;
  planner::Methods methods(costs, {});
  RankSet everyone = RankSet::all(moduleInfo.mesh);
  llvm::MapVector<const RankSet *, Load> means;
  means[&everyone] = {};
  for (const Bucket &bucket : plan.buckets)
    means[bucket.cohort->holders] += evenLoadOf(methods, bucket);
  // The bound below is a sum, and buckets share this.
  for (auto &[holders, load] : means)
    load.memory.terms = 0;

  // Among any ranks, one has at least their mean.
  Load bound;
  auto raise = [&](const Cost &cost, double memory) {
    bound = {{std::max(bound.cost.work, cost.work),
              std::max(bound.cost.bytesSent, cost.bytesSent),
              std::max(bound.cost.seconds, cost.seconds)},
             {std::max(bound.memory.total(), static_cast<int64_t>(memory))}};
  };
  // With fewer sets the bound is weaker, but still holds.
  constexpr size_t kMaxSets = 4096;
  for (const RankSet *ranks :
       llvm::make_first_range(means.getArrayRef().take_front(kMaxSets))) {
    Cost cost;
    double memory = 0;
    for (const auto &[holders, load] : means) {
      double share = shareOf(moduleInfo.mesh, *holders, *ranks);
      cost += load.cost * share;
      memory += static_cast<double>(load.memory.total()) * share;
    }
    raise(cost, memory);
  }
  for (const ParamInfo &param : moduleInfo.params)
    if (const planner::Kind *kind = methods.kindOf(param);
        kind && param.layers > 0)
      raise({kind->leastShare, 0,
             kind->leastShare / costs.machine.flopsPerSecond},
            0);
  return bound;
}

/// One rank for each distinct load.
static std::vector<Rank> sampleHolders(const ModuleInfo &moduleInfo,
                                       const Plan &plan) {
  SetVector<const RankSet *> holders;
  llvm::MapVector<const GroupInfo *, int64_t> owningPositions;
  for (const Bucket &bucket : plan.buckets) {
    holders.insert(bucket.cohort->holders);
    for (const Slot &slot : bucket.slots)
      for (int64_t owner : slot.owners) {
        int64_t &count = owningPositions[bucket.shard];
        count = std::max(count, owner + slot.matrix.cut);
      }
  }
  RankSampler sampler(moduleInfo.mesh);
  for (const RankSet *ranks : holders)
    sampler.add(*ranks);
  for (auto [group, count] : owningPositions) {
    sampler.add(group->layout);
    sampler.singleOut(group->layout, 0, count);
  }
  return sampler.sample();
}

LogicalResult verifyMemoryCap(const ModuleInfo &moduleInfo) {
  std::optional<double> cap =
      PlannerOptions::recordedOn(moduleInfo.module).memoryCap;
  if (!cap)
    return success();
  FailureOr<Plan> plan = Plan::read(moduleInfo);
  if (failed(plan))
    return failure();
  CostModel costs(moduleInfo, *plan->target);
  Loads loads(costs, *plan, assignmentOf(moduleInfo, *plan));
  Rank fullest = 0;
  Footprint most;
  for (Rank rank : sampleHolders(moduleInfo, *plan))
    if (Footprint own = loads.of(rank).memory; own.total() > most.total())
      std::tie(fullest, most) = std::pair(rank, own);
  if (static_cast<double>(most.total()) <= *cap)
    return success();

  // Rounded up, so that a cap of what it says is enough.
  auto mebibytes = [](double bytes) {
    return llvm::formatv("{0:F3} MiB",
                         std::ceil(std::ldexp(bytes, -20) * 1000) / 1000)
        .str();
  };
  auto formatBytes = [&](int64_t bytes) {
    return mebibytes(static_cast<double>(bytes));
  };
  InFlightDiagnostic diagnostic =
      error(moduleInfo.meshOp, DiagId::MemoryCap)
      << "found no plan within " << mebibytes(*cap) << "; in the nearest, "
      << moduleInfo.describe(fullest) << " needs " << formatBytes(most.total());
  diagnostic.attachNote() << "that is " << formatBytes(most.parameters)
                          << " of parameters, " << formatBytes(most.gradients)
                          << " of gradients, " << formatBytes(most.state)
                          << " of state and "
                          << formatBytes(most.scratch + most.terms)
                          << " of scratch";
  diagnostic.attachNote()
      << "raise memory-cap-mb, use partition=cost, divide the state over a "
         "larger shard group, or narrow grad_type";
  return diagnostic;
}

} // namespace dtopt
