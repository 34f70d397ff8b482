// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Plans one domain at a time, around what the others have put on its ranks.

#include "Domains.h"
#include "llvm/Support/Debug.h"

#include <cmath>

#define DEBUG_TYPE "dtopt-planner"

using namespace mlir;

namespace dtopt::planner {
namespace {

/// A cut must gain this much, since the cost model is rough.
constexpr double kLeastGainOfCuts = 0.03;
/// How many limits on a layer's cost are tried in one domain.
constexpr size_t kMaxLimits = 24;

struct Outcome {
  Assignment assignment;
  /// The most bytes over the cap, and the most work, of any rank.
  double excess, work;

  bool beats(const Outcome &other) const {
    return std::pair(excess, work * (1 + 1e-12)) <
           std::pair(other.excess, other.work);
  }
};

class Planner {
public:
  Planner(const Domains &domains, const Methods &methods, double cap)
      : domains(domains), methods(methods), cap(cap) {}

  Outcome plan() const;
  Outcome judge(Assignment assignment) const;

private:
  /// The first method that stays within `limit`, or else the last.
  const Method &methodOf(const ParamInfo &param, double limit) const;
  std::vector<double> findLimits(const Domain &domain) const;
  Packed packWithin(double limit, const Domain &domain,
                    const DomainLoads &around) const;
  void planDomain(const Domain &domain, const DomainLoads &around,
                  Assignment &assignment) const;
  DomainLoads loadsOf(const Domain &domain, const Assignment &assignment) const;

  const Domains &domains;
  const Methods &methods;
  double cap;
};

} // namespace

const Method &Planner::methodOf(const ParamInfo &param, double limit) const {
  ArrayRef<Method> all = methods.kindOf(param)->methods;
  return *llvm::find_if(all.drop_back(), [&](const Method &method) {
    return method.need.level(methods.measure) <= limit;
  });
}

/// The limits at which more is cut, falling, while there are positions for it.
std::vector<double> Planner::findLimits(const Domain &domain) const {
  llvm::MapVector<const Kind *, int64_t> layersByKind;
  for (const ParamInfo *param : domain.params)
    layersByKind[methods.kindOf(*param)] += param->layers;
  // Below each cost, this many more positions are in teams.
  std::map<double, int64_t, std::greater<>> added;
  for (auto [kind, layers] : layersByKind) {
    int64_t before = 0;
    for (auto [method, next] :
         llvm::zip(kind->methods, llvm::drop_begin(kind->methods)))
      added[method.need.level(methods.measure)] +=
          layers * (next.matrix.cut - std::exchange(before, next.matrix.cut));
  }
  std::vector<double> limits;
  int64_t taken = 0;
  for (auto [cost, positions] : added) {
    if (taken += positions; taken > domain.positions)
      break;
    limits.push_back(std::nextafter(cost, 0));
  }
  if (limits.size() <= kMaxLimits)
    return limits;
  std::vector<double> sample;
  for (size_t index = 1; index <= kMaxLimits; ++index)
    sample.push_back(limits[index * limits.size() / kMaxLimits - 1]);
  return sample;
}

Packed Planner::packWithin(double limit, const Domain &domain,
                           const DomainLoads &around) const {
  std::vector<Job> jobs;
  for (const ParamInfo *param : domain.params) {
    const Method &method = methodOf(*param, limit);
    jobs.insert(jobs.end(), param->layers, {method.need, method.matrix.cut});
  }
  return pack(around, jobs, cap);
}

void Planner::planDomain(const Domain &domain, const DomainLoads &around,
                         Assignment &assignment) const {
  double chosen = INFINITY;
  Packed best = packWithin(chosen, domain, around);
  best.seconds *= 1 - kLeastGainOfCuts;
  // Cuts only add work, so they cannot pass an even spread of it.
  double even = 0;
  for (const ParamInfo *param : domain.params)
    even += methodOf(*param, chosen).need.seconds *
            static_cast<double>(param->layers) /
            static_cast<double>(domain.positions);
  for (double limit : findLimits(domain)) {
    if (best.excess == 0 && best.seconds <= even)
      break;
    Packed packed = packWithin(limit, domain, around);
    if (std::pair(packed.excess, packed.seconds) <
        std::pair(best.excess, best.seconds)) {
      best = std::move(packed);
      chosen = limit;
    }
  }
  LLVM_DEBUG(llvm::dbgs() << domain.params.size() << " parameters on "
                          << domain.positions
                          << " positions: layers of at most " << chosen
                          << " s give " << best.seconds << " s\n");
  auto next = best.positions.begin();
  for (const ParamInfo *param : domain.params) {
    assignment[param->index] = {methodOf(*param, chosen).matrix,
                                {next, next + param->layers}};
    next += param->layers;
  }
}

DomainLoads Planner::loadsOf(const Domain &domain,
                             const Assignment &assignment) const {
  DomainLoads loads(domain.positions);
  for (const ParamInfo *param : domain.params) {
    const Placement &placement = assignment[param->index];
    int64_t cut = placement.matrix.cut;
    const Method &method = *llvm::find_if(
        methods.kindOf(*param)->methods,
        [&](const Method &method) { return method.matrix.cut == cut; });
    for (int64_t owner : placement.owners)
      for (Need &load : MutableArrayRef(loads).slice(owner, cut))
        load = load + method.need;
  }
  return loads;
}

Outcome Planner::judge(Assignment assignment) const {
  Need most = domains.heaviest(
      llvm::map_to_vector(domains.all, [&](const Domain &domain) {
        return loadsOf(domain, assignment);
      }));
  LLVM_DEBUG(llvm::dbgs() << "candidate: work " << most.work << ", "
                          << most.memory() << " bytes\n");
  return {std::move(assignment), std::max(0.0, most.memory() - cap), most.work};
}

Outcome Planner::plan() const {
  Assignment assignment = methods.startAssignment();
  std::vector<DomainLoads> loads(domains.all.size());
  auto planEach = [&] {
    for (auto [index, domain] : llvm::enumerate(domains.all)) {
      planDomain(domain, domains.loadsAround(index, loads), assignment);
      loads[index] = loadsOf(domain, assignment);
    }
    return judge(assignment);
  };
  Outcome first = planEach();
  if (domains.all.size() < 2)
    return first;
  // The earlier domains have not seen the later ones yet.
  Outcome second = planEach();
  return std::move(second.beats(first) ? second : first);
}

} // namespace dtopt::planner

dtopt::Assignment dtopt::assignByCost(const CostModel &costs,
                                      const PlannerOptions &options) {
  using namespace planner;
  Domains domains(costs.moduleInfo, costs.target);
  if (!domains.isSearchable())
    return assignLargestFirst(costs, options);
  double cap = options.memoryCap.value_or(INFINITY);
  Methods fastest(costs, options);
  Planner planner(domains, fastest, cap);
  Outcome best = planner.plan();
  auto consider = [&](Outcome other) {
    if (other.beats(best))
      best = std::move(other);
  };
  consider(planner.judge(assignLargestFirst(costs, options)));
  consider(planner.judge(assignBySize(costs, options)));
  if (best.excess > 0) {
    Methods smallest(costs, options, Measure::Memory);
    consider(Planner(domains, smallest, cap).plan());
  }
  // A stack's layers cost the same. Once sorted, each owner's layers are
  // contiguous and are sent together.
  for (Placement &placement : best.assignment)
    llvm::sort(placement.owners);
  return std::move(best.assignment);
}

#undef DEBUG_TYPE
