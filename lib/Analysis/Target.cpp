// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The table of targets, and the wire type that each uses for a transfer.

#include "dtopt/Analysis/Target.h"

#include "dtopt/Dialect/Diagnostics.h"
#include "dtopt/Dialect/ModuleInfo.h"

using namespace mlir;

namespace dtopt {

// In the order of TargetKind.
static constexpr Target kTargets[] = {
    {.name = "cpu",
     .device = DeviceKind::Cpu,
     .launchOrder = Target::LaunchOrder::Harmless,
     .kernels = Target::Kernels::Vector,
     .library = {.hasMean = true,
                 .keepsNaN = true,
                 .reducesI1 = true,
                 .reducesI8 = true,
                 .hasBf16 = true,
                 .broadcastsAnyType = true,
                 .roundsOnce = true},
     .defaultBufferMb = 64},
    // NCCL's mean multiplies by a rounded 1/n, and its min and max drop NaN.
    {.name = "cuda",
     .device = DeviceKind::Cuda,
     .launchOrder = Target::LaunchOrder::Risky,
     .kernels = Target::Kernels::Gpu,
     .library = {.reducesI8 = true, .hasBf16 = true, .broadcastsAnyType = true},
     .defaultBufferMb = 256,
     .overlapsCommunication = true,
     .hasTensorCores = true,
     .batchElements = int64_t{1} << 26},
    {.name = "xpu",
     .device = DeviceKind::Xpu,
     .launchOrder = Target::LaunchOrder::Hangs,
     .kernels = Target::Kernels::LibraryCalls,
     .library = {.hasBf16 = true, .broadcastsAnyType = true},
     .defaultBufferMb = 256},
    {.name = "xpu-legacy",
     .device = DeviceKind::Xpu,
     .launchOrder = Target::LaunchOrder::Hangs,
     .kernels = Target::Kernels::LibraryCalls,
     .library = {},
     .defaultBufferMb = 256},
};

static Wire wireForReduction(const Target::Library &library, Wire wire) {
  Builder builder(wire.type.getContext());
  Reduction reduction = *wire.reduction;
  if (!isa<FloatType>(wire.type)) {
    wire.type = signlessFor(wire.type);
    if (wire.type.isInteger(1) && !library.reducesI1)
      wire = {builder.getI8Type(),
              reduction == Reduction::Sum || reduction == Reduction::Max
                  ? Reduction::Max
                  : Reduction::Min};
    if (wire.type.isInteger(16) ||
        (wire.type.isInteger(8) && !library.reducesI8))
      wire.type = builder.getI32Type();
    return wire;
  }
  bool isWide = wire.type.isF64();
  if (reduction == Reduction::Mean && !library.hasMean)
    return {isWide ? wire.type : builder.getF32Type(), Reduction::Sum};
  if ((reduction == Reduction::Min || reduction == Reduction::Max) &&
      !library.keepsNaN)
    return {builder.getIntegerType(isWide ? 64 : 32), reduction};
  if (isFloat8(wire.type) || (wire.type.isBF16() && !library.hasBf16))
    wire.type = builder.getF32Type();
  return wire;
}

Wire Target::wireFor(TransferKind kind, Wire written, int64_t terms) const {
  Builder builder(written.type.getContext());
  if (written.reduction) {
    Wire wire = wireForReduction(library, written);
    if (losesBits(wire.type, terms))
      wire.type = builder.getF32Type();
    return wire;
  }
  if (kind == TransferKind::Broadcast && !library.broadcastsAnyType)
    return {builder.getF32Type()};
  if (written.type.isBF16() && !library.hasBf16)
    return {builder.getF16Type()};
  if (isFloat8(written.type) || written.type.isInteger(16))
    return {builder.getI8Type()};
  return {signlessFor(written.type)};
}

bool Target::sumsByAllToAll(const ParamInfo &param) const {
  const ColorInfo &color = *param.cohort->color;
  return param.cohort->rule &&
         sumsByAllToAll(ParamOp(param.op).getGradientType(),
                        color.termsOfSum());
}

bool Target::shardsMatrices(const ParamInfo &param) const {
  return device == DeviceKind::Cuda && param.cohort->hasLayers() &&
         param.cohort->color->shardSize > 1;
}

const Target *lookUpTarget(StringRef name) {
  for (const Target &target : kTargets)
    if (target.name == name)
      return &target;
  return nullptr;
}

const Target *findTarget(StringRef name, Location loc) {
  if (const Target *target = lookUpTarget(name))
    return target;
  InFlightDiagnostic diagnostic = error(loc, DiagId::BadOption)
                                  << "there is no target '" << name
                                  << "'; choose one of ";
  llvm::interleaveComma(kTargets, diagnostic, [&](const Target &target) {
    diagnostic << target.name;
  });
  return nullptr;
}

const Target *findTarget(TargetKind kind, Location loc) {
  auto index = static_cast<size_t>(kind);
  return index < std::size(kTargets) ? &kTargets[index]
                                     : findTarget(std::to_string(index), loc);
}

const Target *targetOf(Operation *module) {
  return lookUpTarget(valueOr<StringRef>(module->getAttr(attr::kTarget), ""));
}

FloatType arithmeticTypeFor(TypeRange types) {
  Builder builder(types.front().getContext());
  return llvm::any_of(types, std::mem_fn(&Type::isF64)) ? builder.getF64Type()
                                                        : builder.getF32Type();
}

bool sharesMemory(Operation *module) {
  const Target *target = targetOf(module);
  return target && target->kernels == Target::Kernels::Vector &&
         valueOr(module->getAttr(attr::kSharedMemory), false);
}

LogicalResult verifyWireTypes(Operation *root) {
  WalkResult result = root->walk([](CommunicationOpInterface op) -> WalkResult {
    RankedTensorType type = op.getTransfer().getType();
    if (!type || (isPlainElement(type.getElementType()) && !type.getEncoding()))
      return WalkResult::advance();
    return error(op, DiagId::UnsupportedOnTarget)
           << printToString(type)
           << " cannot be sent; convert it to a plain tensor of "
           << kPlainElements;
  });
  return failure(result.wasInterrupted());
}

} // namespace dtopt
