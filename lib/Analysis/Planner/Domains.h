// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Which positions of which groups are the same ranks.

#ifndef DTOPT_LIB_ANALYSIS_PLANNER_DOMAINS_H
#define DTOPT_LIB_ANALYSIS_PLANNER_DOMAINS_H

#include "Methods.h"

namespace dtopt::planner {

/// The matrices that the same holders divide over the same `shard` group,
/// whatever their colors.
struct Domain {
  const RankSet *holders;
  const GroupInfo *shard;
  std::vector<const ParamInfo *> params;
  /// Those of the group, but no more than all matrices could use.
  int64_t positions;
};

/// What each position of a domain has to do for it. Empty until it is planned.
using DomainLoads = std::vector<Need>;

class Domains {
public:
  Domains(const ModuleInfo &moduleInfo, const Target &target);

  /// Whether a load for each position fits in memory. The rest needs that.
  bool isSearchable() const;
  /// For each position of a domain, the most that one of its ranks needs for
  /// all else.
  DomainLoads loadsAround(size_t domain,
                          llvm::ArrayRef<DomainLoads> loads) const;
  /// The most that any rank needs. All memory is counted as state.
  Need heaviest(llvm::ArrayRef<DomainLoads> loads) const;

  /// Those with fewer positions come first: the others can fill their gaps.
  std::vector<Domain> all;

private:
  /// Ranks that no plan tells apart.
  struct Class {
    /// Bytes that do not depend on the owners.
    double fixed = 0;
    /// Its position in each domain that has it.
    std::vector<std::pair<size_t, int64_t>> places;

    bool operator<(const Class &other) const {
      return std::tie(fixed, places) < std::tie(other.fixed, other.places);
    }
  };

  void findClasses(const ModuleInfo &moduleInfo, const Target &target);
  static Need needOf(const Class &ranks, llvm::ArrayRef<DomainLoads> loads,
                     std::optional<size_t> except);

  std::set<Class> classes;
  /// For each domain, its classes and their positions.
  std::vector<std::vector<std::pair<const Class *, int64_t>>> members;
};

} // namespace dtopt::planner

#endif // DTOPT_LIB_ANALYSIS_PLANNER_DOMAINS_H
