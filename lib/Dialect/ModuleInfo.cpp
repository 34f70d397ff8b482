// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Queries on a module's resolved declarations.

#include "dtopt/Dialect/ModuleInfo.h"

#include "dtopt/Dialect/Diagnostics.h"
#include "dtopt/Dialect/RankSampler.h"

using namespace mlir;

namespace dtopt {

std::string GroupInfo::name() const {
  if (GroupOp declared = op)
    return printToString(FlatSymbolRefAttr::get(declared));
  return index == 0 ? "the whole mesh" : "the parameter's holders";
}

const GroupInfo *ModuleInfo::findGroup(FlatSymbolRefAttr name) const {
  return groupsByName.lookup(name.getAttr());
}

const ParamInfo *ModuleInfo::findParam(FlatSymbolRefAttr name) const {
  return paramsByName.lookup(name.getAttr());
}

SmallVector<const Cohort *>
ModuleInfo::select(const GradientAction &action) const {
  SmallVector<const Cohort *> selected;
  if (!action.targets)
    llvm::append_range(selected, llvm::make_pointer_range(cohorts));
  for (Attribute target : action.getTargetList())
    llvm::append_range(
        selected,
        cohortsByName.lookup(cast<FlatSymbolRefAttr>(target).getAttr()));
  llvm::erase_if(selected, [](const Cohort *cohort) { return !cohort->rule; });
  auto order = [](const Cohort *cohort) {
    return std::pair(cohort->commOrder(), cohort->index);
  };
  llvm::sort(selected, [&](const Cohort *a, const Cohort *b) {
    return order(a) < order(b);
  });
  selected.erase(llvm::unique(selected), selected.end());
  return selected;
}

std::vector<Rank> ModuleInfo::sampleRanks(ArrayRef<Position> positions) const {
  RankSampler sampler(mesh);
  for (const RankSet &set : rankSets)
    sampler.add(set);
  for (const GroupInfo &group : groups)
    if (group.index == 0 || group.layout.isListed())
      sampler.add(group.layout);
  for (auto [group, number] : positions)
    sampler.singleOut(group->layout, number.value_or(0),
                      number ? 1 : mesh.worldSize());
  return sampler.sample();
}

std::string ModuleInfo::describe(Rank rank) const {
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

FailureOr<std::unique_ptr<ModuleInfo>> buildModuleInfo(ModuleOp module) {
  if (auto meshes = module.getOps<MeshOp>(); !meshes.empty()) {
    std::unique_ptr<ModuleInfo> moduleInfo = ModuleInfo::build(*meshes.begin());
    if (!moduleInfo)
      return failure();
    return moduleInfo;
  }
  WalkResult search = module.walk<WalkOrder::PreOrder>([](Operation *op) {
    if (!isDtoptOp(op) && !op->hasAttr(attr::kRanks))
      return WalkResult::advance();
    error(op, DiagId::BadMesh)
        << "the module that this pass runs on has no dtopt.mesh of its own";
    return WalkResult::interrupt();
  });
  if (search.wasInterrupted())
    return failure();
  return std::unique_ptr<ModuleInfo>();
}

} // namespace dtopt
