// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Builders of routines and of the kernels that they launch.

#ifndef DTOPT_LIB_SCHEDULING_BUILDERS_H
#define DTOPT_LIB_SCHEDULING_BUILDERS_H

#include "dtopt/Analysis/Target.h"
#include "dtopt/Schedule/Ops.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/BuiltinOps.h"

namespace dtopt::sched {

/// The symbols that a pass adds to a module. Equal kernels and tables are added
/// once.
class Library {
public:
  explicit Library(mlir::ModuleOp module) : symbols(module) {}

  /// Under a name that is free.
  mlir::FlatSymbolRefAttr add(mlir::Operation *symbol);
  /// Erases `symbol` if an equal one of its name has been interned.
  mlir::FlatSymbolRefAttr intern(mlir::Operation *symbol);

private:
  mlir::SymbolTable symbols;
  llvm::DenseMap<mlir::Attribute, llvm::SmallVector<mlir::Operation *, 1>>
      interned;
};

/// Converts a float to another float type.
mlir::Value convert(mlir::ImplicitLocOpBuilder &builder, mlir::Value value,
                    mlir::Type type);
mlir::Value constant(mlir::ImplicitLocOpBuilder &builder, double value,
                     mlir::Type type);

class RoutineBuilder : public mlir::ImplicitLocOpBuilder {
public:
  using Body = llvm::function_ref<void()>;

  /// Adds a routine, whose arguments after the bucket have these types. `range`
  /// is its name in a profile.
  RoutineBuilder(Library &library, mlir::Location loc, const llvm::Twine &name,
                 llvm::StringRef range, mlir::TypeRange arguments = {});
  /// Goes on in the routine around `op`, just before that.
  RoutineBuilder(Library &library, mlir::Operation *op,
                 mlir::OpBuilder::Listener *listener);

  mlir::Value bucket() { return routine.getArgument(0); }
  mlir::Value index(int64_t value);
  mlir::Value times(mlir::Value count, int64_t factor);
  mlir::Value negate(mlir::Value condition);

  mlir::Value buffer(BufferKind kind, mlir::Type element,
                     std::optional<int64_t> number = std::nullopt);
  mlir::Value slice(mlir::Value buffer, mlir::Value first, mlir::Value count);
  mlir::Value group(GroupKind kind);
  mlir::Value segments(GroupKind kind, mlir::Value first = {},
                       mlir::Value count = {});
  mlir::Value query(Property what);
  mlir::Value flag(Flag which);
  void set(Flag which);

  /// Starts a collective and waits for it.
  template <typename Op, typename... Args>
  void run(Args... args) {
    WaitOp::create(*this, Op::create(*this, args...).getFuture());
  }
  /// output = left · right, until its attributes are set.
  GemmOp gemm(mlir::Value left, mlir::Value right, mlir::Value output);
  void call(mlir::func::FuncOp callee, mlir::ValueRange arguments = {});
  void when(mlir::Value condition, Body body, Body otherwise = nullptr);
  void loop(mlir::Value end, mlir::Value step,
            llvm::function_ref<void(mlir::Value)> body);
  /// Builds the region of one of the dialect's loops.
  void fill(mlir::Operation *op,
            llvm::function_ref<void(mlir::ValueRange)> body);

  Library &library;
  mlir::func::FuncOp routine;
};

/// Builds a kernel and its launch at once: what the body uses of the routine
/// becomes an argument.
class KernelBuilder : public mlir::ImplicitLocOpBuilder {
public:
  KernelBuilder(RoutineBuilder &routine, const llvm::Twine &name,
                Domain domain);

  mlir::Value element(mlir::Value buffer, Access access);
  mlir::Value pass(mlir::Value value);
  bool uses(Access access) const;

  mlir::Value load(mlir::Value buffer, Access access, mlir::Type as);
  mlir::Value loadUniform(mlir::Value buffer, int64_t index = 0);
  /// These convert the value to the buffer's type.
  void store(mlir::Value value, mlir::Value buffer, Access access,
             mlir::Value neighbours = {});
  void storeUniform(mlir::Value value, mlir::Value buffer, int64_t index = 0);
  void storeZero(mlir::Value buffer, Access access);
  /// The sum of an element and the neighbours', whose own become zero.
  mlir::Value take(mlir::Value buffer, Access access);

  /// These end the kernel. The first leaves it to the caller to say what the
  /// launch goes over.
  LaunchOp launch();
  LaunchOp launchOver(mlir::Value parts);
  LaunchOp launchFor(mlir::Value length);

  RoutineBuilder &routine;

private:
  mlir::Value argumentFor(mlir::Value given, mlir::Type type);

  KernelOp kernel;
  llvm::SmallVector<mlir::Value> arguments;
};

inline mlir::Type elementTypeOf(mlir::Value buffer) {
  return llvm::cast<mlir::MemRefType>(buffer.getType()).getElementType();
}

} // namespace dtopt::sched

#endif // DTOPT_LIB_SCHEDULING_BUILDERS_H
