// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The IR builder that every part of the lowering uses.

#ifndef DTOPT_LIB_CONVERSION_RUNTIMEBUILDER_H
#define DTOPT_LIB_CONVERSION_RUNTIMEBUILDER_H

#include "dtopt-c/Types.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"

namespace dtopt {

constexpr llvm::StringLiteral kRuntimePrefix = "dtopt_rt_";
constexpr llvm::StringLiteral kXpuPrefix = "dtopt_xpu_";
/// The gpu.module. The runtime numbers its kernels in their order.
constexpr llvm::StringLiteral kGpuModule = "dtopt.kernels";

/// The runtime's name for an element type, if it has one.
std::optional<dtopt_dtype> dtypeOf(mlir::Type type);
/// The same as a manifest word, for a type that is known to have one.
int64_t dtypeWord(mlir::Type type);

/// Builds what generated code needs to talk to the runtime.
class RuntimeBuilder : public mlir::ImplicitLocOpBuilder {
public:
  explicit RuntimeBuilder(mlir::ModuleOp module);

  mlir::Type pointerType();
  mlir::Value i64(int64_t value);
  /// Calls dtopt_rt_`name`, and declares it if need be.
  mlir::Value call(llvm::StringRef name, mlir::ValueRange arguments = {},
                   mlir::Type result = {});
  mlir::Value callSymbol(const llvm::Twine &name, mlir::ValueRange arguments,
                         mlir::Type result = {});
  /// Adds `op` to the module under a name that is free.
  void addSymbol(mlir::Operation *op);
  mlir::Operation *lookUpSymbol(llvm::StringRef name) const {
    return symbols.lookup(name);
  }
  /// Adds a private dtopt_function, and moves to the start of its body.
  mlir::func::FuncOp beginFunction(const llvm::Twine &name);

  /// The address `count` elements of `type` after `pointer`.
  mlir::Value advance(mlir::Value pointer, mlir::Type type, mlir::Value count);
  /// Loads the scalar in the 64-bit word at byte `offset` after `pointer`.
  mlir::Value loadField(mlir::Value pointer, size_t offset, mlir::Type type);
  void storeField(mlir::Value pointer, size_t offset, mlir::Value value);
  /// The address of a dense memref.
  mlir::Value addressOf(mlir::Value memref);
  /// The address of a copy of `bytes` and a zero byte, in the module's data.
  mlir::Value text(llvm::StringRef bytes, llvm::StringRef section = "");

  /// The text "file:line:column" of the current location, for a message at run
  /// time.
  mlir::Value place();

  // Here `sizes` has an i64 for each dynamic dimension.
  /// The memory at `pointer` as a dense memref.
  mlir::Value view(mlir::Value pointer, mlir::MemRefType type,
                   mlir::ValueRange sizes = {});
  /// A tensor in the memory at `pointer`, which it never overwrites.
  mlir::Value tensorAt(mlir::Value pointer, mlir::RankedTensorType type,
                       mlir::ValueRange sizes = {});
  /// A tensor with the present contents of the memory at `pointer`.
  mlir::Value copyFrom(mlir::Value pointer, mlir::RankedTensorType type,
                       mlir::ValueRange sizes = {});
  void copyTo(mlir::Value pointer, mlir::Value tensor,
              mlir::ValueRange sizes = {});

  /// A tensor of no dimensions.
  mlir::Value asTensor(mlir::Value scalar);
  /// A tensor of what `compute` builds from the elements at each place.
  mlir::Value
  mapElements(mlir::ValueRange tensors, mlir::Type element,
              llvm::function_ref<mlir::Value(mlir::ValueRange)> compute);
  /// Converts a float, or a vector of floats, to other elements.
  mlir::Value convertFloat(mlir::Value value, mlir::Type element);

private:
  mlir::SymbolTable symbols;
  /// By contents and section.
  llvm::DenseMap<std::pair<mlir::Attribute, mlir::Attribute>, mlir::StringAttr>
      texts;
};

inline mlir::MemRefType memRefFor(mlir::ShapedType type) {
  return mlir::MemRefType::get(type.getShape(), type.getElementType());
}

/// Keeps LLVM from unrolling or vectorizing an scf.for, which would take a
/// third of the time to compile a step.
void keepAsWritten(mlir::Operation *loop);

} // namespace dtopt

#endif // DTOPT_LIB_CONVERSION_RUNTIMEBUILDER_H
