// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Follows values through memrefs, so that a flag which is reduced into a buffer
// and loaded from it is still known to be equal.

#include "Importers.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Linalg/IR/LinalgInterfaces.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Dialect/Utils/StructuredOpsUtils.h"
#include "llvm/ADT/ScopedHashTable.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace dtopt::foreign {
namespace {

class BufferForwarding {
public:
  void run(Region &region);

private:
  struct Contents {
    /// Null if it is not known.
    Value tensor;
    int64_t epoch = 0;
  };

  bool isPrivate(Value buffer);
  Value read(Value buffer);
  void write(Value buffer, Value tensor);
  void forgetWritten(Operation *op);
  void visit(Operation *op);
  void visitLinalg(Replacer &builder, linalg::LinalgOp op);
  void load(Replacer &builder, Value buffer, ValueRange indices);
  void store(Replacer &builder, Value buffer, ValueRange indices, Value value);

  SymbolTableCollection symbols;
  llvm::ScopedHashTable<Value, Contents> contents;
  DenseMap<Value, bool> privacy;
  /// Of small tensors, the elements that were stored at constant places.
  DenseMap<Value, SmallVector<Value>> elements;
  /// Buffers that are not private may alias, so a write to any starts an epoch
  /// in which nothing is known of the others.
  int64_t epoch = 0, epochs = 0;
};

} // namespace

static Value withoutCasts(Value buffer) {
  while (auto cast = buffer.getDefiningOp<memref::CastOp>())
    buffer = cast.getSource();
  return buffer;
}

/// Whether no use of the buffer can make another name for it.
static bool staysUnaliased(Value buffer) {
  return llvm::all_of(buffer.getUsers(), [&](Operation *user) {
    if (auto cast = dyn_cast<memref::CastOp>(user))
      return staysUnaliased(cast);
    if (user->hasTrait<OpTrait::IsTerminator>())
      return isa<FunctionOpInterface>(user->getParentOp()) &&
             user->getNumSuccessors() == 0;
    auto store = dyn_cast<memref::StoreOp>(user);
    return (!store || store.getValue() != buffer) &&
           (user->getNumRegions() == 0 || isa<linalg::LinalgOp>(user)) &&
           (isa<memref::LoadOp, affine::AffineLoadOp, memref::DimOp,
                bufferization::ToTensorOp, bufferization::DeallocOp>(user) ||
            user->getNumResults() == 0);
  });
}

bool BufferForwarding::isPrivate(Value buffer) {
  auto [known, isNew] = privacy.try_emplace(buffer);
  if (isNew)
    known->second =
        isa_and_present<memref::AllocOp, memref::AllocaOp,
                        bufferization::ToBufferOp>(buffer.getDefiningOp()) &&
        staysUnaliased(buffer);
  return known->second;
}

Value BufferForwarding::read(Value buffer) {
  buffer = withoutCasts(buffer);
  Contents found = contents.lookup(buffer);
  return found.epoch == epoch || isPrivate(buffer) ? found.tensor : Value();
}

void BufferForwarding::write(Value buffer, Value tensor) {
  buffer = withoutCasts(buffer);
  if (!isPrivate(buffer))
    epoch = ++epochs;
  contents.insert(buffer, {tensor, epoch});
}

/// For `op` alone, without the ops in its regions.
void BufferForwarding::forgetWritten(Operation *op) {
  auto known = dyn_cast<MemoryEffectOpInterface>(op);
  if (!known && op->hasTrait<OpTrait::HasRecursiveMemoryEffects>())
    return;
  SmallVector<MemoryEffects::EffectInstance> effects;
  if (known)
    known.getEffects(effects);
  bool mayWriteAny = !known;
  for (const MemoryEffects::EffectInstance &effect : effects)
    if (isa<MemoryEffects::Write>(effect.getEffect()) && effect.getValue())
      write(effect.getValue(), nullptr);
    else if (isa<MemoryEffects::Write>(effect.getEffect()))
      mayWriteAny |= isa<SideEffects::DefaultResource>(effect.getResource());
  // dtopt's own ops write only the runtime's memory.
  if (!mayWriteAny || isDtoptOp(op))
    return;
  epoch = ++epochs;
  for (Value operand : op->getOperands())
    if (isa<BaseMemRefType>(operand.getType()))
      write(operand, nullptr);
}

/// The number of the element, if the buffer is small and the place is constant.
static std::optional<int64_t> findElement(Value buffer, ValueRange indices) {
  constexpr int64_t kMaxElements = 64;
  int64_t number = 0, count = 1;
  for (auto [size, index] :
       llvm::zip(asTensor(buffer.getType()).getShape(), indices)) {
    int64_t at = size == 1 ? 0 : getConstantIntValue(index).value_or(-1);
    if (at < 0 || at >= size || size > kMaxElements / count)
      return std::nullopt;
    count *= size;
    number = number * size + at;
  }
  return number;
}

void BufferForwarding::load(Replacer &builder, Value buffer,
                            ValueRange indices) {
  Value tensor = read(buffer), element;
  if (!tensor)
    return;
  std::optional<int64_t> number = findElement(buffer, indices);
  if (auto stored = elements.find(tensor); number && stored != elements.end() &&
                                           *number < std::ssize(stored->second))
    element = stored->second[*number];
  builder.replace(
      element ? element : tensor::ExtractOp::create(builder, tensor, indices));
}

void BufferForwarding::store(Replacer &builder, Value buffer,
                             ValueRange indices, Value value) {
  RankedTensorType type = asTensor(buffer.getType());
  Value tensor = read(buffer);
  SmallVector<Value> stored;
  if (std::optional<int64_t> number = findElement(buffer, indices)) {
    stored = elements.lookup(tensor);
    stored.resize(type.getNumElements());
    stored[*number] = value;
  }
  if (!stored.empty() && !llvm::is_contained(stored, Value()))
    tensor = tensor::FromElementsOp::create(builder, type, stored);
  else if (tensor)
    tensor = tensor::InsertOp::create(builder, value, tensor, indices);
  if (tensor)
    elements[tensor] = std::move(stored);
  write(buffer, tensor);
}

void BufferForwarding::visitLinalg(Replacer &builder, linalg::LinalgOp op) {
  SmallVector<Value> operands;
  for (OpOperand &operand : op->getOpOperands())
    operands.push_back(isa<MemRefType>(operand.get().getType())
                           ? read(operand.get())
                           : operand.get());
  if (!op.hasPureBufferSemantics() || llvm::is_contained(operands, Value()) ||
      !llvm::all_of(op.getBlock()->getOperations(), [](Operation &inner) {
        return isMemoryEffectFree(&inner);
      }))
    return op->walk([&](Operation *inner) { forgetWritten(inner); });
  ValueRange inits = ValueRange(operands).take_back(op.getNumDpsInits());
  Operation *onTensors =
      clone(builder, op.getOperation(), inits.getTypes(), operands);
  for (auto [buffer, result] :
       llvm::zip(op.getDpsInits(), onTensors->getResults()))
    write(buffer, result);
}

void BufferForwarding::visit(Operation *any) {
  Replacer builder(any);
  auto define = [&](Value buffer, Value tensor) {
    contents.insert(buffer, {tensor, epoch});
  };
  auto indicesOf = [&](auto op) {
    return affine::expandAffineMap(builder, op.getLoc(), op.getAffineMap(),
                                   op.getMapOperands());
  };
  TypeSwitch<Operation *>(any)
      .Case<memref::AllocOp, memref::AllocaOp>([&](auto op) {
        define(op, OpaqueOp::create(builder, asTensor(op.getType())));
      })
      .Case([&](bufferization::ToBufferOp op) { define(op, op.getTensor()); })
      .Case([&](memref::GetGlobalOp op) {
        auto global = symbols.lookupNearestSymbolFrom<memref::GlobalOp>(
            op, op.getNameAttr());
        if (ElementsAttr value =
                global ? global.getConstantInitValue() : nullptr)
          define(op, arith::ConstantOp::create(builder, value));
      })
      .Case([&](bufferization::ToTensorOp op) {
        if (Value tensor = read(op.getBuffer()))
          builder.replace(tensor);
      })
      .Case([&](bufferization::MaterializeInDestinationOp op) {
        if (isa<BaseMemRefType>(op.getDest().getType()))
          write(op.getDest(), op.getSource());
      })
      .Case([&](memref::CopyOp op) {
        write(op.getTarget(), read(op.getSource()));
      })
      .Case([&](memref::LoadOp op) {
        load(builder, op.getMemRef(), op.getIndices());
      })
      .Case([&](memref::StoreOp op) {
        store(builder, op.getMemRef(), op.getIndices(), op.getValue());
      })
      .Case([&](affine::AffineLoadOp op) {
        if (auto indices = indicesOf(op))
          load(builder, op.getMemRef(), *indices);
      })
      .Case([&](affine::AffineStoreOp op) {
        if (auto indices = indicesOf(op))
          return store(builder, op.getMemRef(), *indices, op.getValue());
        forgetWritten(op);
      })
      .Case([&](linalg::LinalgOp op) { visitLinalg(builder, op); })
      .Case([&](CommunicationOpInterface op) {
        forgetWritten(op);
        Value result = op.getTransfer().result;
        builder.setInsertionPointAfter(op);
        if (result && result.getDefiningOp() == op &&
            isa<MemRefType>(result.getType()))
          define(result, builder.cast(result, asTensor(result.getType())));
      })
      .Default([&](Operation *op) {
        auto forgetAll = [&] {
          op->walk([&](Operation *inner) { forgetWritten(inner); });
        };
        // The regions of any other op may run again, after their own writes.
        bool runsOnce = isa<scf::IfOp, scf::IndexSwitchOp>(op);
        if (!runsOnce)
          forgetAll();
        for (Region &region : op->getRegions())
          if (!isa<StartOp>(op))
            run(region);
        if (runsOnce)
          forgetAll();
      });
}

void BufferForwarding::run(Region &region) {
  if (!region.hasOneBlock())
    return;
  llvm::ScopedHashTableScope<Value, Contents> scope(contents);
  llvm::SaveAndRestore outside(epoch);
  Block &block = region.front();
  auto ops = llvm::to_vector(llvm::make_pointer_range(block));
  // The term of an entry's argument stands for its contents.
  if (region.getParentOp()->hasAttr(attr::kRanks))
    for (Value argument : block.getArguments())
      if (isa<MemRefType>(argument.getType()))
        contents.insert(
            argument,
            {Replacer(ops.front()).cast(argument, asTensor(argument.getType())),
             epoch});
  for (Operation *op : ops)
    visit(op);
}

void forwardBuffers(ModuleOp module) {
  ScopedDiagnosticHandler silence(module.getContext(), [](Diagnostic &) {});
  BufferForwarding forwarding;
  for (auto function : module.getOps<FunctionOpInterface>())
    forwarding.run(function.getFunctionBody());
}

} // namespace dtopt::foreign
