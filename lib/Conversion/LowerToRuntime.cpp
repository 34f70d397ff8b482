// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The dtopt-lower-to-runtime pass: checks that a module can be lowered, runs
// each part of the lowering, and adds the setup function.

#include "Gpu/GpuModule.h"
#include "Kernels/Kernel.h"

#include "dtopt/Conversion/Passes.h"
#include "dtopt/Dialect/Bufferization.h"
#include "dtopt/Dialect/Diagnostics.h"
#include "dtopt/Scheduling/Passes.h"
#include "dtopt/Transforms/Legalization.h"
#include "dtopt/Transforms/PassOrder.h"
#include "dtopt/Transforms/TransferOrder.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Pass/PassManager.h"

using namespace mlir;

namespace dtopt {

#define GEN_PASS_DEF_LOWERTORUNTIMEPASS
#include "dtopt/Conversion/Passes.h.inc"

static LogicalResult verifyLowerable(const ModuleInfo &moduleInfo,
                                     const Plan &plan, Operation *op) {
  auto name = op->getAttrOfType<StringAttr>(SymbolTable::getSymbolAttrName());
  if (name &&
      (name == kSetupFunction || name.strref().starts_with(kRuntimePrefix) ||
       name.strref().starts_with(kXpuPrefix) || name == kGpuModule))
    return error(op, DiagId::BadSymbol)
           << "the name " << name << " is the runtime's";
  if (isDtoptOp(op) &&
      op->getParentWithTrait<OpTrait::SymbolTable>() != moduleInfo.module)
    return error(op, DiagId::BadMesh)
           << "this is in an inner module, which the mesh does not reach";
  if (isa<SyncGradsOp, GradNormOp, ScaleGradsOp, StepOp, ZeroGradsOp>(op))
    return error(op, DiagId::PassOrder)
           << "this op was added after --dtopt-fuse-grad-buffers; start from "
              "the input";
  if (isa<sched::OrthogonalizeOp>(op))
    return error(op, DiagId::PassOrder)
           << "run --dtopt-expand-orthogonalize first, or use --dtopt-pipeline";
  if (isa<sched::MirrorOp>(op) && plan.target->kernels != Target::Kernels::Gpu)
    return error(op, DiagId::UnsupportedOnTarget)
           << "only a GPU computes symmetric GEMMs in strips and mirrors them";
  if (!isLegalized(plan, op))
    return error(op, DiagId::PassOrder)
           << "this op's type or reduction is not supported on "
           << plan.target->name << "; run --dtopt-legalize-for-target first";
  if (auto communication = dyn_cast<CommunicationOpInterface>(op)) {
    Transfer transfer = communication.getTransfer();
    if (!moduleInfo.findGroup(transfer.group))
      return error(op, DiagId::BadSymbol)
             << printToString(transfer.group) << " names no group";
    if (hasMemRefs(op))
      return error(op, DiagId::BadType)
             << "a host's op must be lowered before it is bufferized";
    RankedTensorType type = transfer.getType();
    if (type && !type.hasStaticShape() &&
        (!op->hasAttr(attr::kSizes) ||
         (!transfer.input && transfer.sizes.empty())))
      return error(op, DiagId::PassOrder)
             << "this has dynamic sizes; run --dtopt-check-sizes first";
    if (transfer.input && transfer.result &&
        type.getNumDynamicDims() !=
            cast<ShapedType>(transfer.result.getType()).getNumDynamicDims())
      return error(op, DiagId::ShapeMismatch)
             << "dimension 0 must be dynamic in both tensors or in neither";
  }
  return success();
}

/// The attributes that tie a schedule to its plan may have been edited.
static LogicalResult verifyRoutineNames(Lowering &lowering) {
  auto find = [&](Operation *op, StringRef role) {
    auto name = op->getAttrOfType<FlatSymbolRefAttr>(role);
    return name ? lowering.builder.lookUpSymbol(name.getValue()) : nullptr;
  };
  auto check = [&](Operation *op, StringRef role) -> LogicalResult {
    auto routine = dyn_cast_if_present<func::FuncOp>(find(op, role));
    if (routine && routine->hasAttr(sched::kRoutine) && !routine.isExternal() &&
        routine.getNumArguments() == op->getNumOperands() + 1)
      return success();
    return error(op, DiagId::BadPlan)
           << role << " must name a routine that takes this op's operands";
  };
  auto checkOp = [&](Operation *op) -> WalkResult {
    if (isa<ReduceBucketOp, ScaleBucketOp, AddSquaresOp, BucketNormOp,
            UpdateBucketOp, PublishBucketOp, ZeroBucketOp>(op))
      return check(op, sched::kBy);
    for (StringRef role :
         {sched::kOnFinal, sched::kOnReturn, sched::kOnWrite, sched::kOnCreate})
      if (op->hasAttr(role) && failed(check(op, role)))
        return WalkResult::interrupt();
    return WalkResult::advance();
  };
  for (const ParamInfo &param : lowering.moduleInfo.params)
    if (param.cohort->hasLayers() &&
        !isa_and_present<sched::LayoutOp>(find(param.op, sched::kLayout)))
      return error(param.op, DiagId::BadPlan)
             << sched::kLayout << " must name this parameter's layout";
  return failure(lowering.moduleInfo.module->walk(checkOp).wasInterrupted());
}

/// The device comes first: no communicator or buffer is made before it is
/// selected.
static void buildSetup(Lowering &lowering, ArrayRef<int64_t> manifest) {
  RuntimeBuilder &builder = lowering.builder;
  builder.setLoc(lowering.moduleInfo.meshOp->getLoc());
  builder.clearInsertionPoint();
  auto words = DenseElementsAttr::get(
      RankedTensorType::get({std::ssize(manifest)}, builder.getI64Type()),
      manifest);
  auto global = LLVM::GlobalOp::create(
      builder, LLVM::LLVMArrayType::get(builder.getI64Type(), manifest.size()),
      /*isConstant=*/true, LLVM::Linkage::Private, "dtopt.manifest", words);
  builder.addSymbol(global);

  auto setup = func::FuncOp::create(builder, kSetupFunction,
                                    builder.getFunctionType({}, {}));
  builder.addSymbol(setup);
  builder.setInsertionPointToStart(setup.addEntryBlock());
  builder.call("declare",
               LLVM::AddressOfOp::create(builder, global).getResult());
  for (func::FuncOp function : lowering.functions)
    builder.call("define",
                 func::ConstantOp::create(builder, function.getFunctionType(),
                                          function.getName())
                     .getResult());
  builder.call("select_device");
  builder.call("connect");
  builder.call("allocate");
  func::ReturnOp::create(builder);
}

static void eraseDeclarations(ModuleOp module) {
  for (Operation &op : llvm::make_early_inc_range(module))
    if (isDtoptOp(&op) ||
        isa<sched::KernelOp, sched::LayoutOp, sched::TilesOp>(op))
      op.erase();
  module->removeAttr(sched::kScheduled);
  module.walk([](Operation *op) {
    for (StringRef name : {attr::kRanks, attr::kProgram, attr::kGradsIn,
                           attr::kGradsOut, attr::kUniform})
      op->removeAttr(name);
    if (auto function = dyn_cast<FunctionOpInterface>(op);
        function && function.getAllArgAttrs())
      for (unsigned index = 0; index < function.getNumArguments(); ++index)
        function.removeArgAttr(index, attr::kUniform);
  });
}

static LogicalResult buildCallees(Lowering &lowering) {
  if (lowering.plan.target->kernels == Target::Kernels::Gpu)
    addGpuModule(lowering.builder);
  if (failed(lowerKernels(lowering)))
    return failure();
  SetVector<Type> mirrored;
  lowering.moduleInfo.module->walk([&](sched::MirrorOp op) {
    mirrored.insert(op.getMatrices().getType().getElementType());
  });
  for (Type element : mirrored)
    lowering.mirrors[element] = buildMirrorKernel(lowering, element);
  for (const auto &[program, entries] : lowering.moduleInfo.programs)
    for (const Entry &entry : entries)
      if (findCallObstacle(entry).empty())
        lowering.entryWrappers[&entry] = buildEntryWrapper(lowering, entry);
  return success();
}

static LogicalResult lower(const ModuleInfo &moduleInfo,
                           AnalysisManager analyses) {
  ModuleOp module = moduleInfo.module;
  const Plan *plan = analyses.getAnalysis<PlanAnalysis, ModuleOp>().get();
  if (!plan)
    return failure();
  auto check = [&](Operation *op) -> WalkResult {
    return op == module ? success() : verifyLowerable(moduleInfo, *plan, op);
  };
  restoreTensors(module);
  lowerAffineBranches(module);
  if (failed(verifyWireTypes(module)) || module.walk(check).wasInterrupted())
    return failure();

  orderTransfers(moduleInfo, *plan->target);
  Lowering lowering(moduleInfo, *plan);
  if (failed(verifyRoutineNames(lowering)) || failed(buildCallees(lowering)))
    return failure();
  std::vector<int64_t> manifest = buildManifest(lowering);
  if (failed(lowerRoutines(lowering)))
    return failure();
  lowerCommunication(lowering);
  rollBucketOps(lowering);
  if (failed(lowerStep(lowering)))
    return failure();
  buildSetup(lowering, manifest);
  eraseDeclarations(module);
  module->setAttr(attr::kLowered, UnitAttr::get(module.getContext()));
  return success();
}

namespace {

struct LowerToRuntime : impl::LowerToRuntimePassBase<LowerToRuntime> {
  static OpPassManager scheduling() {
    OpPassManager passes(ModuleOp::getOperationName());
    populateScheduling(passes);
    return passes;
  }

  void getDependentDialects(DialectRegistry &registry) const override {
    Base::getDependentDialects(registry);
    registerImportDialects(registry);
    scheduling().getDependentDialects(registry);
  }

  LogicalResult
  onModuleInfo(function_ref<LogicalResult(const ModuleInfo &)> body) {
    return runOnModuleInfo(getOperation(), getArgument(), body,
                           getAnalysisManager());
  }

  void runOnOperation() override {
    if (getOperation()->hasAttr(attr::kLowered))
      return;
    auto check = [&](const ModuleInfo &moduleInfo) {
      return requireEarlier(
          moduleInfo, getArgument(),
          {attr::kPartition, attr::kTarget, attr::kCommBufferMb});
    };
    OpPassManager passes = scheduling();
    bool isScheduled = getOperation()->hasAttr(sched::kScheduled);
    if (failed(onModuleInfo(check)) ||
        (!isScheduled && failed(runPipeline(passes, getOperation()))) ||
        failed(onModuleInfo([&](const ModuleInfo &moduleInfo) {
          return lower(moduleInfo, getAnalysisManager());
        })))
      signalPassFailure();
  }
};

} // namespace
} // namespace dtopt
