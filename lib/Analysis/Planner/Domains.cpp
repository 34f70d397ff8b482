// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Groups matrices into domains and ranks into classes, so that the planner's
// work does not grow with the mesh.

#include "Domains.h"

#include "dtopt/Analysis/RankSetIndex.h"
#include "dtopt/Dialect/RankSampler.h"
#include "dtopt/Support/Alignment.h"

#include <cmath>

using namespace mlir;

namespace dtopt::planner {

/// The most that a parameter can take on each holder, apart from what the
/// owners of a matrix keep. That is what it takes in a bucket of its own.
static int64_t fixedBytesOf(const ParamInfo &param, const Target &target) {
  const Cohort &cohort = *param.cohort;
  ParamOp op = param.op;
  int64_t elements = roundUp(param.elements, kSlotAlignment), bytes = 0;
  if (cohort.rule && !cohort.hasLayers()) {
    int64_t shards = cohort.color->shardSize;
    elements = roundUp(elements, shards * kShardAlignment);
    bytes += countKeptBytes(param, elements / shards);
  }
  if (target.shardsMatrices(param))
    elements = roundUp(elements, cohort.color->shardSize * kShardAlignment);
  if (cohort.rule)
    bytes += alignBuffer(elements * bytesOf(op.getGradientType()));
  return bytes + alignBuffer(elements * bytesOf(op.getElementType()));
}

/// About the largest bucket that is summed by an all-to-all.
static double termBytesOf(const ModuleInfo &moduleInfo, const Target &target) {
  double all = 0, largest = std::ldexp(target.defaultBufferMb, 20);
  for (const ParamInfo &param : moduleInfo.params)
    if (target.sumsByAllToAll(param)) {
      double bytes = static_cast<double>(
          roundUp(param.elements,
                  param.cohort->color->syncSize * kSlotAlignment) *
          bytesOf(ParamOp(param.op).getGradientType()));
      all += bytes;
      largest = std::max(largest, bytes);
    }
  return std::min(all, largest);
}

Domains::Domains(const ModuleInfo &moduleInfo, const Target &target) {
  DenseMap<std::pair<const RankSet *, const GroupInfo *>, size_t> found;
  int64_t layers = 0;
  for (const ParamInfo &param : moduleInfo.params) {
    const Cohort &cohort = *param.cohort;
    if (!cohort.hasLayers())
      continue;
    auto [entry, isNew] =
        found.try_emplace({cohort.holders, cohort.color->shard}, all.size());
    if (isNew)
      all.push_back(
          {cohort.holders, cohort.color->shard, {}, cohort.color->shardSize});
    all[entry->second].params.push_back(&param);
    layers += param.layers;
  }
  llvm::sort(all, [](const Domain &a, const Domain &b) {
    return std::pair(a.positions, a.params.front()->index) <
           std::pair(b.positions, b.params.front()->index);
  });
  for (Domain &domain : all)
    domain.positions = std::min(domain.positions, (layers + 1) * kMaxCut);
  if (!all.empty() && isSearchable())
    findClasses(moduleInfo, target);
}

bool Domains::isSearchable() const {
  constexpr int64_t kMaxPositions = int64_t{1} << 22;
  int64_t positions = 0;
  for (const Domain &domain : all)
    positions += domain.positions;
  return positions <= kMaxPositions;
}

void Domains::findClasses(const ModuleInfo &moduleInfo, const Target &target) {
  llvm::MapVector<const RankSet *, double> fixedByHolders;
  for (const ParamInfo &param : moduleInfo.params)
    fixedByHolders[param.cohort->holders] +=
        static_cast<double>(fixedBytesOf(param, target));
  double terms = termBytesOf(moduleInfo, target);
  RankSetIndex holders(moduleInfo.mesh), domains(moduleInfo.mesh);
  RankSampler sampler(moduleInfo.mesh);
  for (auto [ranks, bytes] : fixedByHolders) {
    holders.add(*ranks);
    sampler.add(*ranks);
  }
  DenseSet<const GroupInfo *> groups;
  for (const Domain &domain : all) {
    domains.add(*domain.holders);
    if (!groups.insert(domain.shard).second)
      continue;
    sampler.add(domain.shard->layout);
    sampler.singleOut(domain.shard->layout, 0, domain.positions);
  }
  Class own;
  for (Rank rank : sampler.sample()) {
    own.fixed = terms;
    own.places.clear();
    holders.forEachWith(rank, [&](size_t number) {
      own.fixed += fixedByHolders.begin()[number].second;
    });
    domains.forEachWith(rank, [&](size_t number) {
      int64_t position = all[number].shard->layout.position(rank).value_or(0);
      if (position < all[number].positions)
        own.places.emplace_back(number, position);
    });
    classes.insert(own);
  }
  members.resize(all.size());
  for (const Class &ranks : classes)
    for (auto [domain, position] : ranks.places)
      members[domain].emplace_back(&ranks, position);
}

Need Domains::needOf(const Class &ranks, ArrayRef<DomainLoads> loads,
                     std::optional<size_t> except) {
  Need need{.state = ranks.fixed};
  for (auto [domain, position] : ranks.places)
    if (domain != except && !loads[domain].empty())
      need = need + loads[domain][position];
  return need;
}

DomainLoads Domains::loadsAround(size_t domain,
                                 ArrayRef<DomainLoads> loads) const {
  DomainLoads around(all[domain].positions);
  for (auto [ranks, position] : members[domain])
    around[position].cover(needOf(*ranks, loads, domain));
  return around;
}

Need Domains::heaviest(ArrayRef<DomainLoads> loads) const {
  Need most;
  for (const Class &ranks : classes) {
    Need need = needOf(ranks, loads, std::nullopt);
    most.cover({need.seconds, need.work, need.memory()});
  }
  return most;
}

} // namespace dtopt::planner
