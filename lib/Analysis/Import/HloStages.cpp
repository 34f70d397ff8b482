// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Finds which ranks run each module of StableHLO.

#include "Hlo.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace dtopt::foreign {

/// From `#sdy.mesh<["x"=2, "y"=4]>`. None for devices in another order.
static std::vector<Axis> readMeshAxes(StringRef text) {
  std::vector<Axis> axes;
  if (text.contains("device_ids"))
    return axes;
  while (text.contains('"')) {
    auto [name, rest] = text.split('"').second.split('"');
    text = rest.ltrim(" =");
    if (text.consumeInteger(10, axes.emplace_back(Axis{name.str()}).size))
      return {};
  }
  return axes;
}

/// Whether the op's regions are part of the program, and no mere reduction.
static bool hasProgramInside(Operation *op) {
  return hloName(op).empty() ||
         llvm::is_contained({"case", "if", "while", "sdy.manual_computation",
                             "sdy.named_computation"},
                            hloName(op));
}

static Stage readStage(ModuleOp module) {
  Stage stage;
  std::optional<int64_t> replicas =
                             integerOf(module->getAttr("mhlo.num_replicas")),
                         partitions =
                             integerOf(module->getAttr("mhlo.num_partitions"));
  stage.hasCounts = replicas || partitions;
  stage.replicas = replicas.value_or(1);
  stage.partitions = partitions.value_or(1);
  llvm::append_range(stage.functions, module.getOps<FunctionOpInterface>());
  for (Operation &op : module.getOps()) {
    auto name = dyn_cast_if_present<StringAttr>(findAttribute(&op, "sym_name"));
    if (hloName(&op) != "sdy.mesh" || !name)
      continue;
    std::vector<Axis> axes = readMeshAxes(formatAttribute(&op, "mesh"));
    // For a mesh that has no devices yet, JAX counts one partition.
    if (stage.partitions == 1)
      stage.partitions = countRanks(axes).value_or(1);
    if (stage.partitions > 1 && countRanks(axes) == stage.partitions) {
      stage.meshes[name] = std::move(axes);
      stage.hasCounts = true;
    }
  }
  for (FunctionOpInterface function : stage.functions)
    function->walk<WalkOrder::PreOrder>([&](Operation *op) {
      StringRef name = hloName(op);
      if (!name.empty() && !name.ends_with("return"))
        stage.ops.push_back(op);
      stage.isGlobal |= name == "sdy.manual_computation" ||
                        (name == "custom_call" &&
                         StringRef(formatAttribute(op, "call_target_name"))
                             .starts_with("\"SPMD"));
      return hasProgramInside(op) ? WalkResult::advance() : WalkResult::skip();
    });
  return stage;
}

/// Calls `use` with each list of devices that the ops have under this name.
static void forEachList(ArrayRef<Stage> stages, StringRef name,
                        function_ref<void(const std::vector<Rank> &)> use) {
  DenseSet<Attribute> seen;
  for (const Stage &stage : stages)
    for (Operation *op : stage.ops)
      if (isHloTransfer(op) && seen.insert(findAttribute(op, name)).second)
        for (const auto &ids : readDeviceLists(op, name).value_or(Instances()))
          use(ids);
}

/// A module that does not count its devices has those that it names. Beside
/// others, its sends name theirs too.
static int64_t countNamedDevices(const Stage &stage, bool isAlone) {
  int64_t count = 0;
  auto note = [&](const std::vector<Rank> &ids) {
    count =
        std::max(count, std::min(*llvm::max_element(ids), INT64_MAX - 1) + 1);
  };
  forEachList(stage, "replica_groups", note);
  if (isAlone)
    forEachList(stage, "source_target_pairs", note);
  return count;
}

static std::vector<Axis> findDeviceAxes(const Stage &stage) {
  std::vector<Axis> axes;
  if (stage.replicas != 1)
    axes.push_back({"replica", stage.replicas});
  if (!stage.meshes.empty())
    llvm::append_range(axes, stage.meshes.front().second);
  else if (stage.partitions != 1 || axes.empty())
    axes.push_back({"device", stage.partitions});
  return axes;
}

/// JAX lowers each stage for the whole mesh. Its sends then go along one axis,
/// which has a place for each stage.
static std::optional<size_t> findStageAxis(ArrayRef<Stage> stages,
                                           ArrayRef<Axis> axes) {
  auto sizes = llvm::map_range(axes, std::mem_fn(&Axis::size));
  Mesh mesh(std::vector<int64_t>(sizes.begin(), sizes.end()));
  std::set<size_t> crossed;
  bool areOnMesh = true;
  for (const Stage &stage : stages)
    for (Operation *op : stage.ops)
      if (hloName(op) == "send")
        for (const auto &pair :
             readDeviceLists(op, "source_target_pairs").value_or(Instances())) {
          areOnMesh &= *llvm::max_element(pair) < mesh.worldSize();
          for (size_t axis = 0; axis < axes.size(); ++axis)
            if (mesh.coordinate(pair.front(), axis) !=
                mesh.coordinate(pair.back(), axis))
              crossed.insert(axis);
        }
  if (!areOnMesh || crossed.size() != 1 ||
      axes[*crossed.begin()].size != std::ssize(stages))
    return std::nullopt;
  return *crossed.begin();
}

/// Moves what `inner` holds out of it, under names that begin with `prefix`.
static void dissolve(ModuleOp inner, const Twine &prefix) {
  auto rename = [&](StringAttr name) {
    return StringAttr::get(name.getContext(), prefix + name.getValue());
  };
  AttrTypeReplacer replacer;
  replacer.addReplacement([&](FlatSymbolRefAttr reference) {
    return FlatSymbolRefAttr::get(rename(reference.getAttr()));
  });
  inner.walk([&](Operation *op) {
    replacer.replaceElementsIn(op);
    if (Attribute properties = op->getPropertiesAsAttribute();
        properties && !op->isRegistered())
      (void)op->setPropertiesFromAttribute(replacer.replace(properties),
                                           nullptr);
  });
  for (Operation &op : llvm::make_early_inc_range(inner)) {
    if (auto symbol = dyn_cast<SymbolOpInterface>(op);
        symbol && !isHlo(op.getName()))
      symbol.setName(rename(symbol.getNameAttr()));
    // Meshes have been read, and their names would clash.
    if (!isHlo(op.getName()))
      op.moveBefore(inner);
  }
  inner.erase();
}

/// Arguments of whole arrays are equal on all of the stage's devices.
static void promiseArguments(const Stage &stage, FunctionOpInterface entry) {
  for (unsigned index = 0; index < entry.getNumArguments(); ++index)
    if (auto sharding =
            valueOr<StringRef>(entry.getArgAttr(index, "mhlo.sharding"), "");
        !entry.getArgAttr(index, attr::kUniform) && stage.replicas == 1 &&
        (stage.isGlobal || sharding == "{replicated}"))
      entry.setArgAttr(index, attr::kUniform,
                       StringAttr::get(entry.getContext(),
                                       entry.getName() + "#" + Twine(index)));
}

/// The function that a device runs, or null.
static FunctionOpInterface findMain(const Stage &stage) {
  auto open =
      llvm::filter_to_vector(stage.functions, [](FunctionOpInterface function) {
        return function.isPublic() && !function.isExternal();
      });
  auto *main = llvm::find_if(open, [](FunctionOpInterface function) {
    return function.getName() == "main";
  });
  if (main != open.end())
    return *main;
  return open.size() == 1 ? open.front() : nullptr;
}

static std::vector<Stage> declarePipeline(Declarations &declarations,
                                          ArrayRef<ModuleOp> modules) {
  std::vector<Stage> stages;
  for (ModuleOp module : modules) {
    Stage &stage = stages.emplace_back(readStage(module));
    if (!stage.hasCounts)
      stage.partitions =
          std::max<int64_t>(countNamedDevices(stage, modules.size() == 1), 1);
    if (!findMain(stage) || !countRanks(findDeviceAxes(stage)) ||
        stage.countDevices() != stages.front().countDevices())
      return {};
  }
  std::vector<Axis> axes = findDeviceAxes(stages.front());
  std::optional<size_t> shared = findStageAxis(stages, axes);
  if (!shared) {
    if (axes.size() == 1 && axes.front().size == 1)
      axes.clear();
    bool isTaken = llvm::is_contained(
        llvm::map_range(axes, std::mem_fn(&Axis::name)), "stage");
    axes.insert(axes.begin(),
                {isTaken ? "module" : "stage", std::ssize(stages)});
  }
  declarations.offerMesh(axes, modules.front()->getLoc());
  if (!declarations.hasMesh())
    return {};
  MLIRContext *context = declarations.module.getContext();
  for (auto [index, stage] : llvm::enumerate(stages)) {
    auto number = static_cast<int64_t>(index);
    stage.first = shared ? 0 : number * stage.countDevices();
    FunctionOpInterface entry = findMain(stage);
    entry->setAttr(
        attr::kRanks,
        RanksAttr::get(context,
                       StringAttr::get(context, axes[shared.value_or(0)].name),
                       DenseI64ArrayAttr::get(context, number)));
    dissolve(modules[index], "stage" + Twine(index) + ".");
    promiseArguments(stage, entry);
  }
  return stages;
}

std::vector<Stage> declareStages(Declarations &declarations) {
  ModuleOp module = declarations.module;
  auto inner = llvm::to_vector(module.getOps<ModuleOp>());
  Stage stage = readStage(module);
  if (stage.functions.empty() && !inner.empty() && !declarations.hasMesh() &&
      llvm::any_of(inner,
                   [](ModuleOp one) { return !readStage(one).ops.empty(); }))
    return declarePipeline(declarations, inner);
  if (stage.ops.empty())
    return {};
  if (!stage.hasCounts) {
    int64_t named = countNamedDevices(stage, /*isAlone=*/true);
    if (llvm::none_of(stage.ops, isHloTransfer) && !declarations.hasMesh())
      return {};
    stage.partitions = named > 0 && !declarations.hasMesh()
                           ? named
                           : declarations.chooseSize(2);
  }
  std::vector<Axis> axes = findDeviceAxes(stage);
  declarations.offerMesh(axes, module.getLoc());
  if (!declarations.hasMesh() ||
      countRanks(axes) != declarations.getMesh().worldSize())
    return {};
  FunctionOpInterface main = findMain(stage);
  for (FunctionOpInterface function : stage.functions)
    if (function == main || function->hasAttr(attr::kRanks))
      promiseArguments(stage, function);
  return {std::move(stage)};
}

} // namespace dtopt::foreign
