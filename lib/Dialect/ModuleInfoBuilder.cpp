// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Resolves a module's declarations into a ModuleInfo.

#include "ModuleChecks.h"
#include "Verification.h"
#include "dtopt/Support/Limits.h"

#include <map>

using namespace mlir;

namespace dtopt {

class ModuleInfoBuilder {
public:
  explicit ModuleInfoBuilder(ModuleInfo &moduleInfo) : moduleInfo(moduleInfo) {}

  LogicalResult build();

private:
  FailureOr<int64_t> findAxis(Operation *user, StringAttr name);
  FailureOr<const RankSet *> resolve(Operation *user, RanksAttr ranks);
  const GroupInfo *addGroup(GroupOp op, Group layout);
  const GroupInfo *addGroupOf(const RankSet &ranks);
  const ColorInfo *colorOfHolders(const RankSet *holders);
  void findSelections();

  LogicalResult add(GroupOp op);
  LogicalResult addListed(GroupOp op);
  LogicalResult add(ColorOp op);
  LogicalResult addRules();
  LogicalResult add(ParamOp op);
  LogicalResult add(FunctionOpInterface function);
  template <typename Op>
  LogicalResult addAll() {
    return success(llvm::all_of(moduleInfo.module.getOps<Op>(),
                                [&](Op op) { return succeeded(add(op)); }));
  }

  /// Color, holders, rule, slice group, whether it is sharded, and the
  /// selections that name it.
  using CohortKey =
      std::tuple<const ColorInfo *, const RankSet *, const RuleInfo *,
                 const GroupInfo *, bool, std::vector<const void *>>;

  ModuleInfo &moduleInfo;
  SymbolTableCollection symbols;
  DenseMap<Attribute, const RankSet *> resolved;
  DenseMap<Attribute, const ColorInfo *> colorsByName;
  DenseMap<Attribute, const RuleInfo *> rulesByName;
  DenseMap<const RankSet *, const ColorInfo *> colorsByHolders;
  std::map<CohortKey, Cohort *> cohortsByKey;
  /// For a parameter, the `of` lists and buckets that it is in.
  DenseMap<Attribute, std::vector<const void *>> selections;
  int64_t elements = 0, matrices = 0;
};

FailureOr<int64_t> ModuleInfoBuilder::findAxis(Operation *user,
                                               StringAttr name) {
  ArrayAttr names = moduleInfo.meshOp.getAxisNames();
  const auto *found = llvm::find(names, name);
  if (found != names.end())
    return found - names.begin();
  InFlightDiagnostic diagnostic = error(user, DiagId::BadMesh)
                                  << "the mesh has no axis " << name;
  diagnostic.attachNote(moduleInfo.meshOp.getLoc()) << "its axes are " << names;
  return diagnostic;
}

FailureOr<const RankSet *> ModuleInfoBuilder::resolve(Operation *user,
                                                      RanksAttr ranks) {
  if (!ranks)
    ranks = RanksAttr::get(user->getContext(), {}, {});
  if (const RankSet *known = resolved.lookup(ranks))
    return known;
  RankSet set = RankSet::all(moduleInfo.mesh);
  for (auto [name, list] : llvm::zip(ranks.getAxes(), ranks.getCoordinates())) {
    FailureOr<int64_t> axis = findAxis(user, name);
    if (failed(axis))
      return failure();
    if (llvm::count(ranks.getAxes(), name) > 1 || list.empty())
      return error(user, DiagId::BadMesh)
             << "name axis " << name << " once, with one or more coordinates";
    std::vector<int64_t> &allowed = set.allowed[*axis];
    allowed = list.asArrayRef().vec();
    llvm::sort(allowed);
    allowed.erase(llvm::unique(allowed), allowed.end());
    int64_t size = moduleInfo.mesh.axisSize(*axis);
    if (allowed.front() < 0 || allowed.back() >= size)
      return error(user, DiagId::BadMesh)
             << "axis " << name << " has coordinates 0 to " << size - 1
             << ", not "
             << (allowed.front() < 0 ? allowed.front() : allowed.back());
    if (std::ssize(allowed) == size)
      allowed.clear();
  }
  return resolved[ranks] = &*moduleInfo.rankSets.insert(std::move(set)).first;
}

const GroupInfo *ModuleInfoBuilder::addGroup(GroupOp op, Group layout) {
  const GroupInfo &group = moduleInfo.groups.emplace_back(GroupInfo{
      static_cast<unsigned>(moduleInfo.groups.size()), op, std::move(layout)});
  if (op)
    moduleInfo.groupsByName[op.getSymNameAttr()] = &group;
  return &group;
}

const GroupInfo *ModuleInfoBuilder::addGroupOf(const RankSet &ranks) {
  auto axes = llvm::seq<int64_t>(0, std::ssize(ranks.allowed));
  return addGroup(nullptr, Group::alongAxes(moduleInfo.mesh,
                                            {axes.begin(), axes.end()}, ranks));
}

LogicalResult ModuleInfoBuilder::addListed(GroupOp op) {
  std::vector<std::vector<Rank>> instances;
  DenseSet<Rank> seen;
  for (auto list : op.getInstancesAttr().getAsRange<DenseI64ArrayAttr>())
    for (Rank rank : instances.emplace_back(list.asArrayRef().vec())) {
      if (rank < 0 || rank >= moduleInfo.mesh.worldSize())
        return error(op, DiagId::BadGroup)
               << "the mesh has ranks 0 to " << moduleInfo.mesh.worldSize() - 1
               << ", not " << rank;
      if (!seen.insert(rank).second)
        return error(op, DiagId::BadGroup)
               << "rank " << rank << " is listed twice";
    }
  addGroup(op, Group::fromLists(std::move(instances)));
  return success();
}

LogicalResult ModuleInfoBuilder::add(GroupOp op) {
  if (op.getInstancesAttr())
    return addListed(op);
  std::vector<int64_t> axes;
  for (auto name : op.getAxesAttr().getAsRange<StringAttr>()) {
    FailureOr<int64_t> axis = findAxis(op, name);
    if (failed(axis))
      return failure();
    axes.push_back(*axis);
  }
  FailureOr<const RankSet *> filter = resolve(op, op.getWhereAttr());
  if (failed(filter))
    return failure();
  addGroup(op, Group::alongAxes(moduleInfo.mesh, std::move(axes), **filter));
  return success();
}

LogicalResult ModuleInfoBuilder::add(ColorOp op) {
  if (failed(verifyReference<GroupOp>(op, op.getSync(), symbols)) ||
      failed(verifyReference<GroupOp>(op, op.getShard(), symbols)))
    return failure();
  const GroupInfo *sync = moduleInfo.findGroup(op.getSync());
  const GroupInfo *shard =
      op.getShard() ? moduleInfo.findGroup(op.getShard()) : sync;
  std::optional<int64_t> syncSize = sync->layout.commonSize();
  std::optional<int64_t> shardSize = shard->layout.commonSize();
  if (!syncSize || !shardSize)
    return error(op, DiagId::BadColor)
           << "the instances of " << (syncSize ? shard : sync)->name()
           << " differ in size";
  double terms = op.getReduced() ? 1 : static_cast<double>(*syncSize);
  colorsByName[op.getSymNameAttr()] = &moduleInfo.colors.emplace_back(ColorInfo{
      static_cast<unsigned>(moduleInfo.colors.size()), op, sync, shard,
      *syncSize, *shardSize, valueOr(op.getDivisor(), terms), op.getReduced(),
      op.getHostStorage(), op.getHostStorage() || op.getHostGradients()});
  return success();
}

const ColorInfo *ModuleInfoBuilder::colorOfHolders(const RankSet *holders) {
  const ColorInfo *&color = colorsByHolders[holders];
  if (!color) {
    const GroupInfo *group = addGroupOf(*holders);
    int64_t size = group->layout.size(0);
    color = &moduleInfo.colors.emplace_back(
        ColorInfo{static_cast<unsigned>(moduleInfo.colors.size()), nullptr,
                  group, group, size, size, static_cast<double>(size)});
  }
  return color;
}

void ModuleInfoBuilder::findSelections() {
  DenseSet<Attribute> seen;
  moduleInfo.module.walk([&](Operation *op) {
    ArrayAttr list;
    if (auto bucket = dyn_cast<BucketOp>(op))
      list = bucket.getParams();
    else if (auto acting = dyn_cast<GradientOpInterface>(op))
      list = dyn_cast_if_present<ArrayAttr>(acting.getAction().targets);
    if (list && seen.insert(list).second)
      for (Attribute name : list)
        selections[name].push_back(list.getAsOpaquePointer());
  });
}

LogicalResult ModuleInfoBuilder::addRules() {
  for (Operation &op : moduleInfo.module.getOps()) {
    if (auto native = dyn_cast<UpdateRuleOpInterface>(op)) {
      OwningOpRef<RuleOp> &built = moduleInfo.builtRules[formOf(native)];
      if (!built)
        built = buildRule(native);
      moduleInfo.rules.emplace_back(native, *built);
    } else if (auto rule = dyn_cast<RuleOp>(op)) {
      moduleInfo.rules.emplace_back(rule, rule);
    } else if (auto optimizer = dyn_cast<OptimizerOp>(op)) {
      if (failed(optimizer.verifySymbolUses(symbols)))
        return failure();
      moduleInfo.rules.emplace_back(
          optimizer, lookUp<RuleOp>(symbols, &op, optimizer.getRuleAttr()));
    } else {
      continue;
    }
    if (failed(verifyRule(moduleInfo.rules.back())))
      return failure();
    rulesByName[SymbolTable::getSymbolName(&op)] = &moduleInfo.rules.back();
  }
  return success();
}

LogicalResult ModuleInfoBuilder::add(ParamOp op) {
  FailureOr<const RankSet *> holders = resolve(op, op.getRanks());
  if (failed(holders) ||
      failed(verifyOptimizerReference(op, op.getOptimizer(), symbols)) ||
      failed(verifyReference<ColorOp>(op, op.getColor(), symbols)) ||
      failed(verifyReference<GroupOp>(op, op.getSliceOf(), symbols)) ||
      failed(verifyReference<GroupOp>(op, op.getShardedOver(), symbols)))
    return failure();
  const ColorInfo *color = op.getColor()
                               ? colorsByName.lookup(op.getColor().getAttr())
                               : colorOfHolders(*holders);
  const RuleInfo *rule = op.getOptimizer()
                             ? rulesByName.lookup(op.getOptimizer().getAttr())
                             : nullptr;
  const GroupInfo *slices = nullptr;
  bool isSharded = bool(op.getShardedOver());
  if (isSharded)
    slices = moduleInfo.findGroup(op.getShardedOver());
  else if (op.getSliceOf() && rule && rule->seesMatrices)
    slices = moduleInfo.findGroup(op.getSliceOf());
  FailureOr<Sharding> sharding = resolveShards(moduleInfo, op);
  if (failed(sharding))
    return failure();

  Cohort *&cohort =
      cohortsByKey[{color, *holders, rule, slices, isSharded,
                    selections.lookup(FlatSymbolRefAttr::get(op))}];
  if (!cohort) {
    cohort = &moduleInfo.cohorts.emplace_back(
        Cohort{static_cast<unsigned>(moduleInfo.cohorts.size()), color,
               *holders, rule, slices, isSharded});
    for (FlatSymbolRefAttr name : {op.getColor(), op.getOptimizer()})
      if (name)
        moduleInfo.cohortsByName[name.getAttr()].push_back(cohort);
  }
  ParamInfo &param = moduleInfo.params.emplace_back(
      ParamInfo{static_cast<unsigned>(moduleInfo.params.size()), op, cohort,
                *sharding, sharding->shardAt(0).elements()});
  cohort->params.push_back(&param);
  moduleInfo.paramsByName[op.getSymNameAttr()] = &param;
  moduleInfo.cohortsByName[op.getSymNameAttr()] = {cohort};
  elements += op.getTensorType().getNumElements();
  if (elements > kMaxElements)
    return error(op, DiagId::TooLarge)
           << "the parameters have more than 2^48 elements together";
  return layOutMatrices(param, matrices);
}

LogicalResult ModuleInfoBuilder::add(FunctionOpInterface function) {
  auto ranks = function->getAttrOfType<RanksAttr>(attr::kRanks);
  if (!ranks)
    return success();
  FailureOr<const RankSet *> set = resolve(function, ranks);
  if (failed(set))
    return failure();
  if (llvm::any_of(llvm::concat<const Type>(function.getArgumentTypes(),
                                            function.getResultTypes()),
                   llvm::IsaPred<FutureType>))
    return error(function, DiagId::Unwaited)
           << "a future cannot pass between an entry and its host; wait for it "
              "in the call that starts it";
  auto text = [&](StringRef name, StringRef fallback) {
    return valueOr(function->getAttr(name), fallback);
  };
  moduleInfo.programs[text(attr::kProgram, "main")].push_back(
      {function, *set, text(attr::kGradsIn, "") == "synced",
       text(attr::kGradsOut, "") == "synced"});
  return success();
}

LogicalResult ModuleInfoBuilder::build() {
  WalkResult meshes = moduleInfo.module.walk([&](MeshOp other) -> WalkResult {
    if (other == moduleInfo.meshOp)
      return WalkResult::advance();
    return error(other, DiagId::BadMesh) << "a module has only one dtopt.mesh";
  });
  if (meshes.wasInterrupted())
    return failure();
  moduleInfo.mesh = Mesh(moduleInfo.meshOp.getAxisSizes().vec());
  addGroupOf(RankSet::all(moduleInfo.mesh));
  findSelections();
  if (failed(addAll<GroupOp>()) || failed(addAll<ColorOp>()) ||
      failed(addRules()) || failed(addAll<ParamOp>()) ||
      failed(addAll<FunctionOpInterface>()))
    return failure();
  for (BucketOp bucket : moduleInfo.module.getOps<BucketOp>())
    for (auto name : bucket.getParams().getAsRange<FlatSymbolRefAttr>()) {
      if (failed(verifyReference<ParamOp>(bucket, name, symbols)))
        return failure();
      moduleInfo.cohortsByName[bucket.getSymNameAttr()] = {
          moduleInfo.findParam(name)->cohort};
    }
  return verifyMembership(moduleInfo);
}

std::unique_ptr<ModuleInfo> ModuleInfo::build(MeshOp meshOp) {
  auto moduleInfo = std::make_unique<ModuleInfo>();
  moduleInfo->meshOp = meshOp;
  moduleInfo->module = meshOp->getParentOfType<ModuleOp>();
  if (failed(ModuleInfoBuilder(*moduleInfo).build()) ||
      failed(verifySteppedNames(*moduleInfo)) ||
      failed(verifyShardUses(*moduleInfo)))
    return nullptr;
  return moduleInfo;
}

} // namespace dtopt
