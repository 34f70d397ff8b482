// Questions that a built model answers.

#include "dtopt/Dialect/Model.h"

#include "dtopt/Dialect/Diagnostics.h"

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

std::vector<Rank>
Model::sampleRanks(ArrayRef<const GroupInfo *> positional) const {
  bool listed = llvm::any_of(
      groups, [](const GroupInfo &group) { return group.layout.isListed(); });
  SmallVector<bool> named(mesh.axisCount(), listed);
  for (const RankSet &set : rankSets)
    for (auto [isNamed, allowed] : llvm::zip(named, set.allowed))
      isNamed |= !allowed.empty();
  for (const GroupInfo *group : positional)
    for (int64_t axis : group->layout.getAxes())
      named[axis] = true;

  std::vector<Rank> ranks = {0};
  for (size_t axis = 0; axis < mesh.axisCount(); ++axis) {
    int64_t size = mesh.axisSize(axis);
    int64_t kept = named[axis] ? size : std::min<int64_t>(size, 2);
    std::vector<Rank> longer;
    for (Rank prefix : ranks)
      for (int64_t coordinate = 0; coordinate < kept; ++coordinate)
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
