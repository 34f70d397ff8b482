// Questions that a built model answers.

#include "dtopt/Dialect/Model.h"

#include "dtopt/Dialect/Diagnostics.h"

#include <map>

using namespace mlir;

namespace dtopt {

std::string GroupInfo::name() const {
  if (GroupOp declared = op)
    return spell(FlatSymbolRefAttr::get(declared));
  return index == 0 ? "the whole mesh" : "the parameter's holders";
}

const GroupInfo *Model::findGroup(FlatSymbolRefAttr name) const {
  return groupsByName.lookup(name.getAttr());
}

const ParamInfo *Model::findParam(FlatSymbolRefAttr name) const {
  return paramsByName.lookup(name.getAttr());
}

SmallVector<const Cohort *> Model::select(const GradientAction &action) const {
  SmallVector<const Cohort *> selected;
  if (!action.targets)
    llvm::append_range(selected, llvm::make_pointer_range(cohorts));
  for (Attribute target : action.getTargetList())
    llvm::append_range(
        selected,
        cohortsByName.lookup(cast<FlatSymbolRefAttr>(target).getAttr()));
  llvm::erase_if(selected, [](const Cohort *cohort) { return !cohort->rule; });
  auto order = [](const Cohort *cohort) {
    return std::pair(cohort->turn(), cohort->index);
  };
  llvm::sort(selected, [&](const Cohort *a, const Cohort *b) {
    return order(a) < order(b);
  });
  selected.erase(llvm::unique(selected), selected.end());
  return selected;
}

/// Up to two of each kind. A coordinate's kind is the sets that it is in.
static std::vector<int64_t>
sampleCoordinates(int64_t size, const std::set<std::vector<int64_t>> &sets) {
  std::map<int64_t, std::vector<size_t>> kinds;
  for (auto [number, set] : llvm::enumerate(sets))
    for (int64_t coordinate : set)
      kinds[coordinate].push_back(number);
  for (int64_t next = 0, unnamed = 0; next < size && unnamed < 2; ++next)
    unnamed += kinds.try_emplace(next).second ? 1 : 0;
  std::map<std::vector<size_t>, int> counts;
  std::vector<int64_t> kept;
  for (const auto &[coordinate, kind] : kinds)
    if (counts[kind]++ < 2)
      kept.push_back(coordinate);
  return kept;
}

std::vector<Rank> Model::sampleRanks(ArrayRef<Position> positions) const {
  bool listed = llvm::any_of(
      groups, [](const GroupInfo &group) { return group.layout.isListed(); });
  SmallVector<bool> keepsAll(mesh.axisCount(), listed);
  std::vector<std::set<std::vector<int64_t>>> named(mesh.axisCount());
  for (const RankSet &set : rankSets)
    for (auto [sets, allowed] : llvm::zip(named, set.allowed))
      sets.insert(allowed);
  for (auto [group, number] : listed ? ArrayRef<Position>() : positions) {
    const Group &layout = group->layout;
    Rank member = *layout.getFilter().firstShared(mesh, layout.getFilter());
    for (int64_t axis : layout.getAxes())
      if (!number)
        keepsAll[axis] = true;
      else if (*number >= 0 && *number < layout.size(member))
        named[axis].insert(
            {mesh.coordinate(layout.member(member, *number), axis)});
  }

  std::vector<Rank> ranks = {0};
  for (size_t axis = 0; axis < mesh.axisCount(); ++axis) {
    std::vector<int64_t> kept;
    if (keepsAll[axis])
      llvm::append_range(kept, llvm::seq(mesh.axisSize(axis)));
    else
      kept = sampleCoordinates(mesh.axisSize(axis), named[axis]);
    std::vector<Rank> longer;
    for (Rank prefix : ranks)
      for (int64_t coordinate : kept)
        longer.push_back(prefix + coordinate * mesh.stride(axis));
    ranks = std::move(longer);
  }
  return ranks;
}

std::string Model::describe(Rank rank) const {
  std::string text;
  llvm::raw_string_ostream out(text);
  out << "rank " << rank << " (";
  ArrayAttr names = MeshOp(meshOp).getAxisNames();
  llvm::interleaveComma(llvm::seq(names.size()), out, [&](size_t axis) {
    out << cast<StringAttr>(names[axis]).getValue() << " = "
        << mesh.coordinate(rank, axis);
  });
  out << ')';
  return text;
}

FailureOr<std::unique_ptr<Model>> buildModel(ModuleOp module) {
  if (auto meshes = module.getOps<MeshOp>(); !meshes.empty()) {
    std::unique_ptr<Model> model = Model::build(*meshes.begin());
    if (!model)
      return failure();
    return model;
  }
  WalkResult search = module.walk<WalkOrder::PreOrder>([](Operation *op) {
    if (!isDtoptOp(op) && !op->hasAttr(attr::kRanks))
      return WalkResult::advance();
    error(op, Rule::BadMesh)
        << "the module that this pass runs on has no dtopt.mesh of its own";
    return WalkResult::interrupt();
  });
  if (search.wasInterrupted())
    return failure();
  return std::unique_ptr<Model>();
}

} // namespace dtopt
