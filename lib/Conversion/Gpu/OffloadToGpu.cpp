// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The dtopt-offload-to-gpu pass: moves a program's buffers to device memory,
// and the ops on them into kernels.

#include "ForeignKernel.h"

#include "dtopt/Conversion/Passes.h"
#include "dtopt/Conversion/StridedCopies.h"
#include "dtopt/Dialect/Diagnostics.h"
#include "dtopt/Support/Identifier.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace dtopt {

#define GEN_PASS_DEF_OFFLOADTOGPUPASS
#include "dtopt/Conversion/Passes.h.inc"

namespace {

/// Upstream decides what to free by a function on arrays of addresses and
/// flags. Those belong to the host.
bool isDeallocationHelper(func::FuncOp function) {
  Builder builder(function);
  Type addresses =
      MemRefType::get({ShapedType::kDynamic}, builder.getIndexType());
  Type flags = MemRefType::get({ShapedType::kDynamic}, builder.getI1Type());
  return function.getName().starts_with("dealloc_helper") &&
         function.getArgumentTypes() ==
             ArrayRef{addresses, addresses, flags, flags, flags};
}

bool touchesBuffers(Operation *root) {
  return root
      ->walk([](Operation *op) {
        return llvm::any_of(op->getOperandTypes(),
                            llvm::IsaPred<BaseMemRefType>) &&
                       op->getNumRegions() == 0 && !isMemoryEffectFree(op)
                   ? WalkResult::interrupt()
                   : WalkResult::advance();
      })
      .wasInterrupted();
}

class Offloader {
public:
  Offloader(ModuleOp module, gpu::GPUModuleOp device)
      : module(module), device(device), builder(module) {}

  LogicalResult run() {
    SmallVector<func::FuncOp> functions;
    for (auto function : module.getOps<func::FuncOp>())
      if (isDeallocationHelper(function))
        findHostBuffers(function);
      else if (!function.isExternal())
        functions.push_back(function);
    for (func::FuncOp function : functions) {
      hoistGlobals(function);
      expandStridedCopies(function);
    }
    if (failed(buildKernels(functions)))
      return failure();
    for (const ForeignKernel &kernel : kernels)
      kernel.launch(builder);
    for (func::FuncOp function : functions)
      if (function.walk([&](Operation *op) -> WalkResult { return lower(op); })
              .wasInterrupted())
        return failure();
    return success();
  }

private:
  void findHostBuffers(func::FuncOp helper) {
    module.walk([&](func::CallOp call) {
      if (call.getCallee() != helper.getName())
        return;
      for (Value array : call.getOperands()) {
        auto cast = array.getDefiningOp<memref::CastOp>();
        hostBuffers.insert(array);
        hostBuffers.insert(cast ? cast.getSource() : array);
      }
    });
  }
  bool usesHostBuffer(Operation *op) const {
    auto isHosts = [&](Value value) { return hostBuffers.contains(value); };
    return llvm::any_of(op->getOperands(), isHosts) ||
           llvm::any_of(op->getResults(), isHosts);
  }

  /// Only the host can fetch a global.
  static void hoistGlobals(func::FuncOp function) {
    function.walk([&](memref::GetGlobalOp op) {
      op->moveBefore(&function.front(), function.front().begin());
    });
  }

  func::FuncOp calleeOf(func::CallOp call) {
    return cast<func::FuncOp>(builder.lookUpSymbol(call.getCallee()));
  }

  /// An op in or below `root` that no kernel can hold; null if there is none.
  Operation *findHostOp(Operation *root, bool skipsRoot,
                        SmallPtrSetImpl<Operation *> &seen) {
    Operation *found = nullptr;
    root->walk([&](Operation *op) {
      if (op == root && skipsRoot)
        return WalkResult::advance();
      if (auto call = dyn_cast<func::CallOp>(op)) {
        if (calleeOf(call).isExternal() || usesHostBuffer(op))
          found = op;
        else if (seen.insert(calleeOf(call)).second)
          found = findHostOp(calleeOf(call), /*skipsRoot=*/true, seen);
      } else if (!isa<func::ReturnOp, linalg::YieldOp, linalg::IndexOp>(op) &&
                 (!llvm::is_contained({"affine", "arith", "cf", "complex",
                                       "index", "math", "memref", "scf", "ub",
                                       "vector"},
                                      op->getName().getDialectNamespace()) ||
                  isa<memref::AllocOp, memref::DeallocOp, memref::CopyOp,
                      memref::GetGlobalOp>(op) ||
                  usesHostBuffer(op))) {
        found = op;
      }
      return found ? WalkResult::interrupt() : WalkResult::advance();
    });
    return found;
  }

  /// Points the calls in `root` at the device's own copies of their functions.
  void copyCallees(Operation *root) {
    root->walk([&](func::CallOp call) {
      func::FuncOp callee = calleeOf(call);
      auto [entry, isNew] = deviceNames.try_emplace(callee);
      if (isNew)
        entry->second = builder.getStringAttr(toIdentifier(
            "function" + Twine(deviceNames.size()) + "_" + callee.getName()));
      call.setCallee(entry->second);
      if (!isNew)
        return;
      func::FuncOp copy = callee.clone();
      copy.setName(call.getCallee());
      device.getBody()->push_back(copy);
      copyCallees(copy);
    });
  }

  WalkResult visit(Operation *op, int64_t index) {
    bool isStructured = isa<linalg::LinalgOp>(op);
    if (!isStructured &&
        (isa<func::FuncOp, CallOpInterface>(op) || !touchesBuffers(op) ||
         (op->getNumRegions() > 0 &&
          !llvm::all_of(op->getResultTypes(),
                        std::mem_fn(&Type::isIntOrIndexOrFloat)))))
      return WalkResult::advance();
    SmallPtrSet<Operation *, 4> seen;
    if (Operation *obstacle = findHostOp(op, isStructured, seen)) {
      if (!isStructured)
        return WalkResult::advance();
      return error(obstacle, DiagId::UnsupportedOnTarget)
             << "this " << obstacle->getName().getStringRef()
             << " cannot run inside a GPU kernel";
    }
    FailureOr<ForeignKernel> kernel = ForeignKernel::build(builder, op, index);
    if (failed(kernel))
      return WalkResult::interrupt();
    copyCallees(kernel->getFunction());
    kernels.push_back(*kernel);
    return WalkResult::skip();
  }

  LogicalResult buildKernels(ArrayRef<func::FuncOp> functions) {
    auto first =
        static_cast<int64_t>(llvm::range_size(device.getOps<gpu::GPUFuncOp>()));
    return failure(llvm::any_of(functions, [&](func::FuncOp function) {
      return function
          .walk<WalkOrder::PreOrder>([&](Operation *op) {
            return visit(op, first + std::ssize(kernels));
          })
          .wasInterrupted();
    }));
  }

  /// Of a dense buffer whose dynamic extents are `sizes`.
  Value buildBytes(MemRefType type, ValueRange sizes) {
    auto bytes = static_cast<int64_t>(
        llvm::PowerOf2Ceil(layout.getTypeSize(type.getElementType())));
    for (int64_t extent : type.getShape())
      bytes *= ShapedType::isDynamic(extent) ? 1 : extent;
    Value total = builder.i64(bytes);
    for (Value size : sizes)
      total = arith::MulIOp::create(
          builder, total,
          arith::IndexCastOp::create(builder, builder.getI64Type(), size));
    return total;
  }

  LogicalResult lowerAllocation(memref::AllocOp op) {
    if (!op.getType().getLayout().isIdentity() || op.getType().getMemorySpace())
      return error(op, DiagId::UnsupportedOnTarget)
             << "only plain, dense buffers can be allocated on a GPU";
    Value bytes = buildBytes(op.getType(), op.getDynamicSizes());
    Value raw = builder.view(
        builder.call("borrow", bytes, builder.pointerType()),
        MemRefType::get({ShapedType::kDynamic}, builder.getI8Type()), bytes);
    op.replaceAllUsesWith(
        memref::ViewOp::create(builder, op.getType(), raw,
                               arith::ConstantIndexOp::create(builder, 0),
                               op.getDynamicSizes())
            .getResult());
    op.erase();
    return success();
  }

  LogicalResult lowerCopy(memref::CopyOp op) {
    auto type = dyn_cast<MemRefType>(op.getSource().getType());
    if (!type || !isa<MemRefType>(op.getTarget().getType()))
      return error(op, DiagId::UnsupportedOnTarget)
             << "a buffer of unknown rank cannot be copied on a GPU";
    SmallVector<Value> sizes;
    for (int64_t dim = 0; dim < type.getRank(); ++dim)
      if (type.isDynamicDim(dim))
        sizes.push_back(memref::DimOp::create(builder, op.getSource(), dim));
    builder.call("copy",
                 {builder.addressOf(op.getTarget()),
                  builder.addressOf(op.getSource()), buildBytes(type, sizes)});
    op.erase();
    return success();
  }

  LogicalResult lowerGlobal(memref::GetGlobalOp op) {
    Value onHost = builder.clone(*op)->getResult(0);
    Value onDevice = builder.call(
        "global", {builder.addressOf(onHost), buildBytes(op.getType(), {})},
        builder.pointerType());
    op.replaceAllUsesWith(builder.view(onDevice, op.getType()));
    op.erase();
    return success();
  }

  LogicalResult lower(Operation *any) {
    if (usesHostBuffer(any))
      return success();
    builder.setInsertionPoint(any);
    builder.setLoc(any->getLoc());
    return TypeSwitch<Operation *, LogicalResult>(any)
        .Case([&](memref::AllocOp op) { return lowerAllocation(op); })
        .Case([&](memref::CopyOp op) { return lowerCopy(op); })
        .Case([&](memref::GetGlobalOp op) { return lowerGlobal(op); })
        .Case([&](memref::DeallocOp op) {
          builder.call("give_back", builder.addressOf(op.getMemref()));
          op.erase();
          return success();
        })
        .Default([](Operation *op) -> LogicalResult {
          if (op->getNumRegions() > 0 || isa<CallOpInterface>(op) ||
              !touchesBuffers(op))
            return success();
          return error(op, DiagId::UnsupportedOnTarget)
                 << "there is no GPU code for " << op->getName().getStringRef();
        });
  }

  ModuleOp module;
  gpu::GPUModuleOp device;
  RuntimeBuilder builder;
  DataLayout layout;
  DenseSet<Value> hostBuffers;
  DenseMap<Operation *, StringAttr> deviceNames;
  std::vector<ForeignKernel> kernels;
};

struct OffloadToGpu : impl::OffloadToGpuPassBase<OffloadToGpu> {
  void runOnOperation() override {
    auto device = getOperation().lookupSymbol<gpu::GPUModuleOp>(kGpuModule);
    if (device && failed(Offloader(getOperation(), device).run()))
      signalPassFailure();
  }
};

} // namespace
} // namespace dtopt
