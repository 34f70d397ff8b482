#include "dtopt/Analysis/Target.h"

#include "dtopt/Dialect/Diagnostics.h"
#include "dtopt/Dialect/Ops.h"

using namespace mlir;

namespace dtopt {

static constexpr Target kTargets[] = {
    {"cpu", DeviceKind::Cpu, Target::LaunchOrder::Harmless, 64, true},
    {"cuda", DeviceKind::Cuda, Target::LaunchOrder::Risky, 256, false},
    {"xpu", DeviceKind::Xpu, Target::LaunchOrder::Hangs, 256, false},
    {"xpu-legacy", DeviceKind::Xpu, Target::LaunchOrder::Hangs, 256, false},
};

const Target *lookUpTarget(StringRef name) {
  for (const Target &target : kTargets)
    if (target.name == name)
      return &target;
  return nullptr;
}

const Target *findTarget(StringRef name, Location loc) {
  if (const Target *target = lookUpTarget(name))
    return target;
  InFlightDiagnostic diagnostic = error(loc, Rule::BadOption)
                                  << "there is no target '" << name
                                  << "'; choose one of ";
  llvm::interleaveComma(kTargets, diagnostic, [&](const Target &target) {
    diagnostic << target.name;
  });
  return nullptr;
}

static bool canTravel(Type element) {
  return isStorageFloat(element) ||
         (element.isSignlessInteger() &&
          llvm::is_contained({1U, 8U, 32U, 64U},
                             element.getIntOrFloatBitWidth()));
}

LogicalResult verifyWireTypes(Operation *root) {
  WalkResult result = root->walk([](CommunicationOpInterface op) -> WalkResult {
    RankedTensorType type = op.getTransfer().getType();
    if (!type || (canTravel(type.getElementType()) && !type.getEncoding()))
      return WalkResult::advance();
    return error(op, Rule::UnsupportedOnTarget)
           << spell(type)
           << " cannot travel; convert it to a plain tensor of f16, bf16, f32, "
              "f64, i1, i8, i32 or i64";
  });
  return failure(result.wasInterrupted());
}

} // namespace dtopt
