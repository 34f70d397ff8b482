// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The dtopt dialect's ops, with their traits and helpers for types and
// attributes.

#ifndef DTOPT_DIALECT_OPS_H
#define DTOPT_DIALECT_OPS_H

#include "dtopt/Dialect/Interfaces.h"
#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include <vector>

namespace dtopt {

/// The order of a rank's communication.
struct QueueResource : mlir::SideEffects::Resource::Base<QueueResource> {
  llvm::StringRef getName() final { return "dtopt.queues"; }
};
/// Parameters, with their master copies and optimizer state.
struct ParameterResource
    : mlir::SideEffects::Resource::Base<ParameterResource> {
  llvm::StringRef getName() final { return "dtopt.parameters"; }
};
struct GradientResource : mlir::SideEffects::Resource::Base<GradientResource> {
  llvm::StringRef getName() final { return "dtopt.gradients"; }
};

mlir::LogicalResult verifyKnownAttributes(mlir::Operation *op);

/// Refuses an attribute that has no dialect prefix and is not the op's own.
template <typename ConcreteType>
struct KnownAttributesOnly
    : mlir::OpTrait::TraitBase<ConcreteType, KnownAttributesOnly> {
  static mlir::LogicalResult verifyTrait(mlir::Operation *op) {
    return verifyKnownAttributes(op);
  }
};

/// An op reads its memref operands, and allocates its memref results. A batch
/// reads those of its ops when it starts, and its wait allocates.
void addBufferEffects(
    mlir::Operation *op,
    llvm::SmallVectorImpl<mlir::MemoryEffects::EffectInstance> &effects);

/// Its getEffects() is generated from Dialect.td, and calls that.
template <typename ConcreteType>
struct EffectsWithBuffers
    : mlir::OpTrait::TraitBase<ConcreteType, EffectsWithBuffers> {};

/// Checks the op's constraints from Constraints.td.
template <typename ConcreteType>
struct Constrained : mlir::OpTrait::TraitBase<ConcreteType, Constrained> {
  static mlir::LogicalResult verifyTrait(mlir::Operation *op) {
    return llvm::cast<ConcreteType>(op).verifyConstraints();
  }
};

/// The value of a float or integer attribute.
std::optional<double> numberOf(mlir::Attribute attribute);
/// The value of an integer attribute that is not a boolean and fits.
std::optional<int64_t> integerOf(mlir::Attribute attribute);
/// The integers of a list; none if it is absent or holds anything else.
std::vector<int64_t> integersOf(mlir::Attribute attribute);

template <typename T>
T valueOr(mlir::Attribute attribute, T fallback) {
  if constexpr (std::is_same_v<T, double>) {
    return numberOf(attribute).value_or(fallback);
  } else if constexpr (std::is_same_v<T, int64_t>) {
    return integerOf(attribute).value_or(fallback);
  } else {
    using Storage = std::conditional_t<std::is_same_v<T, bool>, mlir::BoolAttr,
                                       mlir::StringAttr>;
    auto stored = llvm::dyn_cast_if_present<Storage>(attribute);
    return stored ? stored.getValue() : fallback;
  }
}

/// Whether trained parameters and gradients can have this element type.
inline bool isStorageFloat(mlir::Type type) {
  return type.isF16() || type.isBF16() || type.isF32() || type.isF64();
}

inline bool isFloat8(mlir::Type type) { return type.isFloat(8); }

/// Whether elements of this type can be sent, and make up a frozen parameter.
inline bool isPlainElement(mlir::Type type) {
  return isStorageFloat(type) || isFloat8(type) || type.isSignlessInteger(1) ||
         (!type.isSignedInteger() &&
          (type.isInteger(8) || type.isInteger(16) || type.isInteger(32) ||
           type.isInteger(64)));
}
/// Those types, for an error.
constexpr llvm::StringLiteral kPlainElements =
    "f16, bf16, f32, f64, an 8-bit float, i1, i8, i16, i32, i64, ui8, ui16, "
    "ui32 or ui64";

/// `type` without its sign, which is how arith wants an integer.
inline mlir::Type signlessFor(mlir::Type type) {
  auto integer = llvm::dyn_cast<mlir::IntegerType>(type);
  return integer ? mlir::IntegerType::get(type.getContext(), integer.getWidth())
                 : type;
}

/// The bytes that an element takes in memory.
inline int64_t bytesOf(mlir::Type element) {
  return element.isIndex()
             ? 8
             : static_cast<int64_t>(llvm::PowerOf2Ceil(
                   llvm::divideCeil(element.getIntOrFloatBitWidth(), 8)));
}

/// How a parameter is stored. Those of one bucket agree in all of it.
struct ParamStorage {
  mlir::Type element;
  mlir::FloatType gradient;
  /// Of the states that have the parameter's shape.
  mlir::FloatType state;
  /// Null without a master copy. An i16 is the lower half of an f32.
  mlir::Type master;
  bool isRescaled = false;
  /// With needsPlaces(): how many strides map an element's local index to its
  /// index in the whole tensor, and whether `rescale` uses the latter.
  int64_t gaps = 0;
  bool rescalesWhole = false;

  bool roundsStochastically() const { return state.isBF16(); }
  bool hasHalfMaster() const { return master && master.isInteger(); }
  /// Whether an element's update depends on its index in the parameter.
  bool needsPlaces() const { return roundsStochastically() || isRescaled; }
  auto key() const {
    return std::tuple(element.getAsOpaquePointer(),
                      gradient.getAsOpaquePointer(), state.getAsOpaquePointer(),
                      master.getAsOpaquePointer(), isRescaled, gaps,
                      rescalesWhole);
  }
  bool operator==(const ParamStorage &other) const {
    return key() == other.key();
  }
};

/// What `name` means in the module around `user`. Upstream's lookup gives up
/// inside an unregistered op, which might be a symbol table.
template <typename Symbol = mlir::Operation *>
Symbol lookUp(mlir::SymbolTableCollection &symbols, mlir::Operation *user,
              mlir::SymbolRefAttr name) {
  auto module = user->getParentOfType<mlir::ModuleOp>();
  mlir::Operation *found =
      module && name ? symbols.lookupSymbolIn(module, name) : nullptr;
  if constexpr (std::is_pointer_v<Symbol>)
    return found;
  else
    return llvm::dyn_cast_if_present<Symbol>(found);
}

inline bool isDtoptOp(mlir::Operation *op) {
  return llvm::isa_and_present<DtoptDialect>(op->getDialect());
}

} // namespace dtopt

#define GET_OP_CLASSES
#include "dtopt/Dialect/Ops.h.inc"

#endif // DTOPT_DIALECT_OPS_H
