// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Outlines an op into a kernel, and packs its inputs into 64-bit arguments.

#include "ForeignKernel.h"

#include "Inputs.h"
#include "dtopt/Dialect/Diagnostics.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"

using namespace mlir;

namespace dtopt {

constexpr size_t kWordBytes = sizeof(int64_t);
/// A kernel's parameters have 4 KiB.
constexpr size_t kMaxWords = 512;

/// The kernel has its own copy of a constant, and takes the rest as words.
static bool isConstant(Value value) {
  return value.getDefiningOp<arith::ConstantOp>() != nullptr;
}

/// Such a buffer is passed as its address alone.
static bool isPlain(MemRefType type) {
  return type.hasStaticShape() && type.getLayout().isIdentity();
}

static size_t countWords(Type parameter) {
  auto memref = dyn_cast<MemRefType>(parameter);
  return memref ? 3 + 2 * memref.getRank() : 1;
}

static bool fitsWord(Type type) {
  return type.isIndex() ||
         (type.isIntOrFloat() && type.getIntOrFloatBitWidth() <= 64);
}

static Value toWord(RuntimeBuilder &builder, Value value) {
  Type type = value.getType(), word = builder.getI64Type();
  if (type.isIndex())
    return arith::IndexCastOp::create(builder, word, value);
  value = builder.createOrFold<arith::BitcastOp>(
      builder.getIntegerType(type.getIntOrFloatBitWidth()), value);
  return value.getType() == word ? value
                                 : arith::ExtUIOp::create(builder, word, value);
}

static Value fromWord(RuntimeBuilder &builder, Value word, Type type) {
  if (type.isIndex())
    return arith::IndexCastOp::create(builder, type, word);
  if (unsigned width = type.getIntOrFloatBitWidth(); width < 64)
    word =
        arith::TruncIOp::create(builder, builder.getIntegerType(width), word);
  return builder.createOrFold<arith::BitcastOp>(type, word);
}

/// The loops whose iterations write different elements of every result.
static SmallVector<unsigned> findIndependentLoops(linalg::LinalgOp op) {
  SmallVector<unsigned> loops;
  op.getParallelDims(loops);
  llvm::erase_if(loops, [&](unsigned loop) {
    return llvm::any_of(op.getDpsInitsMutable(), [&](OpOperand &result) {
      return !llvm::is_contained(
          op.getMatchingIndexingMap(&result).getResults(),
          getAffineDimExpr(loop, op.getContext()));
    });
  });
  return loops;
}

/// How often each independent loop of `any` runs.
static SmallVector<Value> buildExtents(RuntimeBuilder &builder,
                                       Operation *any) {
  auto op = dyn_cast<linalg::LinalgOp>(any);
  if (!op)
    return {};
  auto ranges = op.createLoopRanges(builder, builder.getLoc());
  return llvm::map_to_vector(findIndependentLoops(op), [&](unsigned loop) {
    return getValueOrCreateConstantIndexOp(builder, builder.getLoc(),
                                           ranges[loop].size);
  });
}

static Value buildProduct(RuntimeBuilder &builder, ValueRange extents) {
  Value product = arith::ConstantIndexOp::create(builder, 1);
  for (Value extent : extents)
    product = builder.createOrFold<arith::MulIOp>(product, extent);
  return product;
}

/// Makes loops of `op`, and leaves of each independent one the iteration that
/// thread number `position` stands for.
static LogicalResult takeOneIteration(RuntimeBuilder &builder,
                                      linalg::LinalgOp op, Value position,
                                      ValueRange extents) {
  builder.setInsertionPoint(op);
  SmallVector<std::pair<Value, Value>> bounds(extents.size());
  Value one = arith::ConstantIndexOp::create(builder, 1);
  for (auto [bound, extent] : llvm::reverse(llvm::zip(bounds, extents))) {
    bound.first = arith::RemUIOp::create(builder, position, extent);
    bound.second = arith::AddIOp::create(builder, bound.first, one);
    position = arith::DivUIOp::create(builder, position, extent);
  }
  IRRewriter rewriter(op);
  FailureOr<linalg::LinalgLoops> loops = linalg::linalgOpToLoops(rewriter, op);
  if (failed(loops))
    return error(op, DiagId::UnsupportedOnTarget)
           << "this op cannot be made into loops";
  for (auto [number, bound] : llvm::zip(findIndependentLoops(op), bounds)) {
    auto loop = cast<scf::ForOp>((*loops)[number]);
    loop.setLowerBound(bound.first);
    loop.setUpperBound(bound.second);
  }
  op.erase();
  return success();
}

FailureOr<ForeignKernel> ForeignKernel::build(RuntimeBuilder &builder,
                                              Operation *op, int64_t index) {
  llvm::SetVector<Value> inputs = inputsOf(op);
  SmallVector<Type> parameters;
  for (Value input : inputs) {
    auto memref = dyn_cast<MemRefType>(input.getType());
    if (isConstant(input))
      continue;
    if (memref ? !memref.isStrided() : !fitsWord(input.getType()))
      return error(op, DiagId::UnsupportedOnTarget)
             << "a " << printToString(input.getType())
             << " cannot be passed to a GPU kernel; compute it inside the same "
                "linalg op or loop";
    parameters.push_back(!memref           ? builder.getI64Type()
                         : isPlain(memref) ? builder.pointerType()
                                           : memref);
  }
  if (!llvm::all_of(op->getResultTypes(), fitsWord))
    return error(op, DiagId::UnsupportedOnTarget)
           << "only scalars can come back from a GPU kernel; use this op's "
              "result inside the same linalg op or loop";
  if (op->getNumResults() > 0)
    parameters.push_back(builder.pointerType());

  if (llvm::sum_of(llvm::map_range(parameters, countWords), size_t{0}) >
      kMaxWords)
    return error(op, DiagId::UnsupportedOnTarget)
           << "this uses more values than a GPU kernel can take; split it";

  ForeignKernel kernel;
  kernel.op = op;
  kernel.index = index;
  builder.setLoc(op->getLoc());
  kernel.function =
      beginGpuKernel(builder, index, op->getName().getStringRef(), parameters);
  IRMapping copies;
  const auto *parameter = kernel.function.getArguments().begin();
  for (Value input : inputs)
    if (isConstant(input))
      builder.clone(*input.getDefiningOp(), copies);
    else if (auto memref = dyn_cast<MemRefType>(input.getType()))
      copies.map(input, isPlain(memref) ? builder.view(*parameter++, memref)
                                        : Value(*parameter++));
    else
      copies.map(input, fromWord(builder, *parameter++, input.getType()));

  Operation *copy = builder.clone(*op, copies);
  builder.setInsertionPoint(copy);
  SmallVector<Value> extents = buildExtents(builder, copy);
  auto [first, stride] = buildThreadRange(builder);
  auto threads = scf::ForOp::create(builder, first,
                                    buildProduct(builder, extents), stride);
  copy->moveBefore(threads.getBody()->getTerminator());
  builder.setInsertionPointAfter(copy);
  for (OpResult result : copy->getResults())
    builder.storeField(*parameter, result.getResultNumber() * kWordBytes,
                       toWord(builder, result));
  if (auto structured = dyn_cast<linalg::LinalgOp>(copy);
      structured &&
      failed(takeOneIteration(builder, structured, threads.getInductionVar(),
                              extents)))
    return failure();
  return kernel;
}

/// In the form in which a kernel takes a memref.
static void appendDescriptor(RuntimeBuilder &builder, Value memref,
                             SmallVector<Value> &words) {
  words.push_back(builder.addressOf(memref));
  if (isPlain(cast<MemRefType>(memref.getType())))
    return;
  words.push_back(Value(words.back()));
  auto layout = memref::ExtractStridedMetadataOp::create(builder, memref);
  llvm::append_range(words, layout.getResults().drop_front());
}

/// On the stack, at the start of the function so that no loop makes it grow.
static Value allocateWords(RuntimeBuilder &builder, Operation *user,
                           size_t count) {
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(
      &user->getParentOfType<FunctionOpInterface>().front());
  return LLVM::AllocaOp::create(builder, builder.pointerType(),
                                builder.getI64Type(),
                                builder.i64(static_cast<int64_t>(count)));
}

void ForeignKernel::launch(RuntimeBuilder &builder) const {
  builder.setInsertionPoint(op);
  builder.setLoc(op->getLoc());
  SmallVector<Value> words;
  for (Value input : inputsOf(op))
    if (isa<MemRefType>(input.getType()))
      appendDescriptor(builder, input, words);
    else if (!isConstant(input))
      words.push_back(toWord(builder, input));
  Value resultBytes =
      builder.i64(static_cast<int64_t>(op->getNumResults() * kWordBytes));
  if (op->getNumResults() > 0)
    words.push_back(builder.call("borrow", resultBytes, builder.pointerType()));

  Value array = allocateWords(builder, op, words.size() + op->getNumResults());
  for (auto [position, word] : llvm::enumerate(words))
    builder.storeField(array, position * kWordBytes, word);
  Value threads = buildProduct(builder, buildExtents(builder, op));
  builder.call("launch", {builder.i64(index), toWord(builder, threads), array,
                          builder.i64(std::ssize(words))});
  if (op->getNumResults() > 0) {
    builder.call("copy_to_host", {array, words.back(), resultBytes});
    builder.call("give_back", words.back());
  }
  for (OpResult result : op->getResults())
    result.replaceAllUsesWith(
        fromWord(builder,
                 builder.loadField(array, result.getResultNumber() * kWordBytes,
                                   builder.getI64Type()),
                 result.getType()));
  op->erase();
}

} // namespace dtopt
