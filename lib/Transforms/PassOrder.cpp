// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Reports [pass-order] when a pass runs too early, too late, or again with
// another option.

#include "dtopt/Transforms/PassOrder.h"

#include "dtopt/Analysis/Target.h"
#include "dtopt/Dialect/Diagnostics.h"
#include "llvm/ADT/StringSwitch.h"

using namespace mlir;

namespace dtopt {

static StringRef writerOf(StringRef record) {
  return llvm::StringSwitch<StringRef>(record)
      .Case(attr::kPartition, "dtopt-partition-params")
      .Case(attr::kTarget, "dtopt-place-devices")
      .Case(attr::kSharedMemory, "dtopt-fuse-updates")
      .Case(attr::kCommBufferMb, "dtopt-fuse-grad-buffers");
}

LogicalResult
runOnModuleInfo(ModuleOp module, StringRef pass,
                function_ref<LogicalResult(const ModuleInfo &)> body,
                std::optional<AnalysisManager> analyses) {
  if (module->hasAttr(attr::kLowered))
    return error(module, DiagId::PassOrder)
           << "run --" << pass << " before --dtopt-lower-to-runtime";
  ModuleAnalysisManager fresh(module, /*passInstrumentor=*/nullptr);
  FailureOr<const ModuleInfo *> moduleInfo =
      analyses.value_or(fresh)
          .getAnalysis<ModuleInfoAnalysis, ModuleOp>()
          .get();
  if (failed(moduleInfo))
    return failure();
  return *moduleInfo ? body(**moduleInfo) : success();
}

LogicalResult requireEarlier(const ModuleInfo &moduleInfo, StringRef pass,
                             ArrayRef<StringRef> records) {
  std::string missing;
  for (StringRef record : records)
    if (!moduleInfo.module->hasAttr(record))
      missing += (" --" + writerOf(record)).str();
  if (missing.empty())
    return success();
  return error(moduleInfo.meshOp, DiagId::PassOrder)
         << "run" << missing << " before --" << pass
         << ", or use --dtopt-pipeline";
}

LogicalResult decideOnce(const ModuleInfo &moduleInfo, StringRef record,
                         Attribute option, function_ref<LogicalResult()> body) {
  Attribute earlier = moduleInfo.module->getAttr(record);
  if (earlier == option)
    return success();
  if (earlier)
    return error(moduleInfo.meshOp, DiagId::PassOrder)
           << "--" << writerOf(record) << " has already run with " << earlier
           << "; start from the input to use " << option;
  if (failed(body()))
    return failure();
  moduleInfo.module->setAttr(record, option);
  return success();
}

constexpr StringLiteral kPlannedTarget = "target";

const Target *chooseTarget(ModuleOp module, TargetKind option, Location loc) {
  auto earlier = module->getAttrOfType<StringAttr>(attr::kTarget);
  if (auto planner = module->getAttrOfType<DictionaryAttr>(attr::kPlanner);
      planner && !earlier)
    earlier = planner.getAs<StringAttr>(kPlannedTarget);
  const Target *target =
      option == TargetKind::OfModule
          ? findTarget(earlier ? earlier.strref() : "cpu", loc)
          : findTarget(option, loc);
  if (!target || !earlier || earlier.strref() == target->name)
    return target;
  error(loc, DiagId::PassOrder)
      << "earlier passes have made this module for target=" << earlier.strref()
      << "; give that target, or start from the input to use target="
      << target->name;
  return nullptr;
}

void recordPlannedTarget(ModuleOp module, const Target *target) {
  NamedAttrList items(module->getAttrOfType<DictionaryAttr>(attr::kPlanner));
  if (target)
    items.set(kPlannedTarget,
              StringAttr::get(module.getContext(), target->name));
  else
    items.erase(kPlannedTarget);
  if (items.empty())
    module->removeAttr(attr::kPlanner);
  else
    module->setAttr(attr::kPlanner, items.getDictionary(module.getContext()));
}

} // namespace dtopt
