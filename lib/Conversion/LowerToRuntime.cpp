#include "Lowering.h"

#include "dtopt/Conversion/Passes.h"
#include "dtopt/Dialect/Diagnostics.h"
#include "dtopt/Transforms/Legalization.h"
#include "dtopt/Transforms/PassOrder.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace dtopt {

#define GEN_PASS_DEF_LOWERTORUNTIMEPASS
#include "dtopt/Conversion/Passes.h.inc"

static LogicalResult verifyLowerable(const Model &model, const Plan &plan,
                                     Operation *op) {
  auto name = op->getAttrOfType<StringAttr>(SymbolTable::getSymbolAttrName());
  if (name &&
      (name == kSetupFunction || name.strref().starts_with(kRuntimePrefix) ||
       name.strref().starts_with(kXpuPrefix) || name == kGpuModule))
    return error(op, Rule::BadSymbol)
           << "the name " << name << " is the runtime's";
  if (isDtoptOp(op) &&
      op->getParentWithTrait<OpTrait::SymbolTable>() != model.module)
    return error(op, Rule::BadMesh)
           << "this is in an inner module, which the mesh does not reach";
  if (isa<SyncGradsOp, GradNormOp, ScaleGradsOp, StepOp, ZeroGradsOp>(op))
    return error(op, Rule::PassOrder)
           << "this op was added after --dtopt-fuse-grad-buffers; start from "
              "the input";
  if (!isLegalized(plan, op))
    return error(op, Rule::PassOrder)
           << "this cannot travel as it stands on " << plan.target->name
           << "; run --dtopt-legalize-for-target first";
  if (auto communication = dyn_cast<CommunicationOpInterface>(op)) {
    Transfer transfer = communication.getTransfer();
    if (!model.findGroup(transfer.group))
      return error(op, Rule::BadSymbol)
             << spell(transfer.group) << " names no group";
    RankedTensorType type = transfer.getType();
    if (type && !type.hasStaticShape() &&
        (!op->hasAttr(attr::kSizes) ||
         (!transfer.input && transfer.sizes.empty())))
      return error(op, Rule::PassOrder)
             << "this has dynamic sizes; run --dtopt-check-sizes first";
    if (transfer.input && transfer.result &&
        type.getNumDynamicDims() !=
            cast<ShapedType>(transfer.result.getType()).getNumDynamicDims())
      return error(op, Rule::ShapeMismatch)
             << "dimension 0 must be dynamic in both tensors or in neither";
  }
  return success();
}

/// The device comes first: no communicator or buffer is made before it is
/// selected.
static void buildSetup(Lowering &lowering, ArrayRef<int64_t> manifest) {
  RuntimeBuilder &builder = lowering.builder;
  builder.setLoc(lowering.model.meshOp->getLoc());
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
    if (isDtoptOp(&op) || isa<UpdateRuleOpInterface>(op))
      op.erase();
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

static Callees buildCallees(Lowering &lowering) {
  Callees callees;
  callees.bucketKernels = buildKernels(lowering);
  for (const auto &[program, entries] : lowering.model.programs)
    for (const Entry &entry : entries)
      if (findCallObstacle(entry).empty())
        callees.entryWrappers[&entry] = buildEntryWrapper(lowering, entry);
  callees.totalKernel = buildTotalKernel(lowering);
  return callees;
}

static LogicalResult lower(const Model &model, StringRef pass) {
  if (failed(requireEarlier(
          model, pass, {attr::kPartition, attr::kTarget, attr::kCommBufferMb})))
    return failure();
  ModuleOp module = model.module;
  FailureOr<Plan> plan = Plan::read(model);
  if (failed(plan))
    return failure();
  auto check = [&](Operation *op) -> WalkResult {
    return op == module ? success() : verifyLowerable(model, *plan, op);
  };
  if (failed(verifyWireTypes(module)) || module.walk(check).wasInterrupted())
    return failure();

  Lowering lowering(model, *plan);
  Callees callees = buildCallees(lowering);
  if (lowering.hasFailed)
    return failure();
  std::vector<int64_t> manifest = buildManifest(*plan, model, callees);
  lowerCommunication(lowering);
  rollBucketOps(lowering);
  lowerStep(lowering);
  buildSetup(lowering, manifest);
  eraseDeclarations(module);
  module->setAttr(attr::kLowered, UnitAttr::get(module.getContext()));
  return success();
}

namespace {

struct LowerToRuntime : impl::LowerToRuntimePassBase<LowerToRuntime> {
  void runOnOperation() override {
    if (!getOperation()->hasAttr(attr::kLowered) &&
        failed(
            runOnModel(getOperation(), getArgument(), [&](const Model &model) {
              return lower(model, getArgument());
            })))
      signalPassFailure();
  }
};

} // namespace
} // namespace dtopt
