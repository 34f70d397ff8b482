#include "dtopt/Transforms/PassOrder.h"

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

LogicalResult runOnModel(ModuleOp module, StringRef pass,
                         function_ref<LogicalResult(const Model &)> body) {
  if (module->hasAttr(attr::kLowered))
    return error(module, Rule::PassOrder)
           << "run --" << pass << " before --dtopt-lower-to-runtime";
  FailureOr<std::unique_ptr<Model>> model = buildModel(module);
  if (failed(model))
    return failure();
  return *model ? body(**model) : success();
}

LogicalResult requireEarlier(const Model &model, StringRef pass,
                             ArrayRef<StringRef> records) {
  std::string missing;
  for (StringRef record : records)
    if (!model.module->hasAttr(record))
      missing += (" --" + writerOf(record)).str();
  if (missing.empty())
    return success();
  return error(model.meshOp, Rule::PassOrder)
         << "run" << missing << " before --" << pass
         << ", or use --dtopt-pipeline";
}

LogicalResult decideOnce(const Model &model, StringRef record, Attribute option,
                         function_ref<LogicalResult()> body) {
  Attribute earlier = model.module->getAttr(record);
  if (earlier == option)
    return success();
  if (earlier)
    return error(model.meshOp, Rule::PassOrder)
           << "--" << writerOf(record) << " has already run with " << earlier
           << "; start from the input to use " << option;
  if (failed(body()))
    return failure();
  model.module->setAttr(record, option);
  return success();
}

} // namespace dtopt
