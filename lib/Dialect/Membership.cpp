// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Checks that groups, holders and entries fit together on every rank.

#include "ModuleChecks.h"

#include "dtopt/Dialect/Diagnostics.h"
#include "dtopt/Dialect/RankSampler.h"
#include "dtopt/Support/Limits.h"
#include "llvm/ADT/BitVector.h"

using namespace mlir;

namespace dtopt {

static LogicalResult verifyTiling(const ModuleInfo &moduleInfo,
                                  const ColorInfo &color,
                                  ArrayRef<Rank> ranks) {
  const Group &sync = color.sync->layout, &shard = color.shard->layout;
  for (Rank rank : ranks) {
    if (!sync.contains(rank) && !shard.contains(rank))
      continue;
    if (sync.contains(rank) && shard.contains(rank) &&
        sync.contains(shard.leader(rank)) &&
        sync.leader(shard.leader(rank)) == sync.leader(rank))
      continue;
    // A shard instance may lie wholly outside the replicas.
    if (!sync.contains(rank) && !sync.contains(shard.leader(rank)))
      continue;
    return error(color.op, DiagId::BadColor)
           << "the instances of " << color.shard->name()
           << " must tile those of " << color.sync->name()
           << ", but they do not at " << moduleInfo.describe(rank);
  }
  return success();
}

static LogicalResult verifyWholeInstances(const ModuleInfo &moduleInfo,
                                          const Cohort &cohort,
                                          const GroupInfo &group,
                                          ArrayRef<Rank> ranks) {
  ParamOp param = cohort.params.front()->op;
  auto holds = [&](Rank rank) {
    return cohort.holders->contains(moduleInfo.mesh, rank);
  };
  for (Rank rank : ranks) {
    if (!group.layout.contains(rank)) {
      if (holds(rank))
        return error(param, DiagId::NotAMember)
               << moduleInfo.describe(rank) << " holds @" << param.getSymName()
               << " but is not in " << group.name()
               << "; narrow the parameter's ranks";
      continue;
    }
    Rank leader = group.layout.leader(rank);
    if (holds(rank) == holds(leader))
      continue;
    InFlightDiagnostic diagnostic =
        error(param, DiagId::NotAMember)
        << "the holders of @" << param.getSymName()
        << " are not whole instances of " << group.name() << ": "
        << moduleInfo.describe(holds(rank) ? rank : leader) << " holds it, but "
        << moduleInfo.describe(holds(rank) ? leader : rank) << " does not";
    diagnostic.attachNote(group.op->getLoc())
        << "use a group whose instances lie within the holders";
    return diagnostic;
  }
  return success();
}

/// Owners gather a sliced matrix among themselves, so its slices must lie on
/// ranks that own the same things. That also keeps them off each other's
/// replicas.
static LogicalResult verifySlices(const ModuleInfo &moduleInfo,
                                  const Cohort &cohort, ArrayRef<Rank> ranks) {
  const GroupInfo &slices = *cohort.sliceGroup;
  if (failed(verifyWholeInstances(moduleInfo, cohort, slices, ranks)))
    return failure();
  const Group &sync = cohort.color->sync->layout;
  const Group &shard = cohort.color->shard->layout;
  ParamOp param = cohort.params.front()->op;
  DiagId id = cohort.isSharded ? DiagId::BadShard : DiagId::BadSlice;
  StringRef parts = cohort.isSharded ? "shards" : "slices";
  for (Rank rank : ranks) {
    if (!cohort.holders->contains(moduleInfo.mesh, rank))
      continue;
    Rank leader = slices.layout.leader(rank), replica = sync.leader(rank);
    if (slices.layout.position(replica) != slices.layout.position(rank))
      return error(param, id)
             << moduleInfo.describe(replica) << " and "
             << moduleInfo.describe(rank) << " are replicas of @"
             << param.getSymName() << ", but hold different " << parts
             << " of it; give it a color whose sync group does not span "
             << slices.name();
    if (sync.leader(slices.layout.leader(replica)) != sync.leader(leader) ||
        shard.position(rank) != shard.position(leader))
      return error(param, id)
             << moduleInfo.describe(leader) << " and "
             << moduleInfo.describe(rank) << " hold " << parts << " of @"
             << param.getSymName() << ", so they need matching places in "
             << cohort.color->shard->name()
             << "; list that group's instances in matching order";
    // Co-owners that divide the work go by their places too.
    if (cohort.isSharded && sync.position(rank) != sync.position(leader))
      return error(param, id)
             << moduleInfo.describe(leader) << " and "
             << moduleInfo.describe(rank) << " hold shards of @"
             << param.getSymName() << ", so they need matching places in "
             << cohort.color->sync->name()
             << "; list that group's instances in matching order";
  }
  return success();
}

/// The index of the first entry that shares a rank with an earlier one, or the
/// number of entries if there is none. It marks each rank once, however many
/// entries there are.
static size_t findFirstOverlap(const ModuleInfo &moduleInfo,
                               ArrayRef<Entry> entries) {
  llvm::BitVector isTaken(moduleInfo.mesh.worldSize());
  for (auto [index, entry] : llvm::enumerate(entries)) {
    Group ranks = Group::alongAxes(
        moduleInfo.mesh, moduleInfo.world().layout.getAxes(), *entry.ranks);
    for (Rank rank : ranks.members(
             *entry.ranks->firstShared(moduleInfo.mesh, *entry.ranks))) {
      if (isTaken.test(rank))
        return index;
      isTaken.set(rank);
    }
  }
  return entries.size();
}

static LogicalResult verifyEntries(const ModuleInfo &moduleInfo,
                                   StringRef program, ArrayRef<Entry> entries) {
  bool hasMany =
      std::ssize(entries) * std::ssize(entries) > moduleInfo.mesh.worldSize();
  for (size_t index = hasMany ? findFirstOverlap(moduleInfo, entries) : 0;
       index < entries.size(); ++index)
    for (const Entry &earlier : entries.take_front(index)) {
      std::optional<Rank> rank =
          entries[index].ranks->firstShared(moduleInfo.mesh, *earlier.ranks);
      if (!rank)
        continue;
      InFlightDiagnostic diagnostic =
          error(entries[index].function, DiagId::BadEntry)
          << moduleInfo.describe(*rank) << " has two entries in program \""
          << program << "\"; narrow dtopt.ranks or name another dtopt.program";
      diagnostic.attachNote(earlier.function->getLoc()) << "the other entry";
      return diagnostic;
    }
  return success();
}

namespace {

/// Runs each check on the ranks that its own declarations tell apart.
class MembershipChecker {
public:
  explicit MembershipChecker(const ModuleInfo &moduleInfo)
      : moduleInfo(moduleInfo) {}

  LogicalResult check(const ColorInfo &color) {
    if (color.sync == color.shard ||
        !checked.insert({color.sync, color.shard, nullptr, nullptr}).second)
      return success();
    auto ranks = sample(color.op, nullptr, {color.sync, color.shard});
    return failed(ranks) ? failure() : verifyTiling(moduleInfo, color, *ranks);
  }

  LogicalResult check(const Cohort &cohort) {
    const GroupInfo *sync = cohort.color->sync, *shard = cohort.color->shard,
                    *slices = cohort.sliceGroup;
    ParamOp param = cohort.params.front()->op;
    // Without a color, the holders are the one instance.
    if (cohort.color->op &&
        checked.insert({sync, nullptr, nullptr, cohort.holders}).second) {
      auto ranks = sample(param, cohort.holders, {sync});
      if (failed(ranks) ||
          failed(verifyWholeInstances(moduleInfo, cohort, *sync, *ranks)))
        return failure();
    }
    if (!slices ||
        !checked.insert({sync, shard, slices, cohort.holders}).second)
      return success();
    auto ranks = sample(param, cohort.holders, {sync, shard, slices});
    return failed(ranks) ? failure() : verifySlices(moduleInfo, cohort, *ranks);
  }

private:
  FailureOr<std::vector<Rank>> sample(Operation *user, const RankSet *holders,
                                      ArrayRef<const GroupInfo *> groups) {
    RankSampler sampler(moduleInfo.mesh);
    if (holders)
      sampler.add(*holders);
    for (const GroupInfo *group : groups)
      sampler.add(group->layout);
    std::vector<Rank> ranks = sampler.sample();
    coordinates +=
        static_cast<int64_t>(ranks.size() * moduleInfo.mesh.axisCount());
    if (coordinates <= kMaxCheckedCoordinates)
      return ranks;
    return error(user, DiagId::TooLarge)
           << "the colors and parameters tell too many ranks apart between "
              "them; declare groups along a few axes, rather than by lists";
  }

  const ModuleInfo &moduleInfo;
  DenseSet<std::tuple<const GroupInfo *, const GroupInfo *, const GroupInfo *,
                      const RankSet *>>
      checked;
  int64_t coordinates = 0;
};

} // namespace

LogicalResult verifyMembership(const ModuleInfo &moduleInfo) {
  MembershipChecker checker(moduleInfo);
  auto passes = [&](const auto &item) {
    return succeeded(checker.check(item));
  };
  if (!llvm::all_of(moduleInfo.colors, passes) ||
      !llvm::all_of(moduleInfo.cohorts, passes))
    return failure();
  for (const auto &[name, entries] : moduleInfo.programs)
    if (failed(verifyEntries(moduleInfo, name, entries)))
      return failure();
  return success();
}

} // namespace dtopt
