// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// A rule's GEMMs and Newton-Schulz iterations on a batch of layers, and the
// collectives by which a team assembles their operands.

#include "BatchUpdate.h"

#include "dtopt/Dialect/Diagnostics.h"

using namespace mlir;

namespace dtopt::sched {

/// Between whole matrices and all members' slices, which follow each other.
void BatchUpdate::copySlices(Direction direction, Value slices, Value whole,
                             Value over) {
  Value size =
      builder.times(CountOp::create(builder, over), blocks.localElements());
  builder.loop(builder.index(members), builder.index(1), [&](Value slice) {
    Value first = arith::MulIOp::create(builder, slice, size);
    bool joins = direction == Direction::Join;
    Place from{builder.slice(slices, first, size), Access::Local},
        to{whole, Access::Whole};
    if (!joins)
      std::swap(from, to);
    KernelBuilder kernel(builder, joins ? "join" : "part", Domain::Tiled);
    kernel.store(kernel.load(from.buffer, from.access, elementTypeOf(whole)),
                 to.buffer, to.access);
    launchTiled(kernel, over, slice);
  });
}

/// Each member repeats the GEMM, since all keep the state that it feeds.
Value BatchUpdate::wholeOperand(Value operand) {
  Value root = RuleStages::rootOf(operand);
  if (root.getDefiningOp<MatmulOp>())
    return memory.view(root, Role::Result);
  Value own = memory.view(root, Role::Spill);
  Value whole = memory.view(root, Role::Whole);
  if (whole && gatheredOperands.insert(root).second) {
    Value gathered = memory.view(root, Role::Gathered, 1);
    builder.run<AllGatherOp>(own, gathered, team);
    copySlices(Direction::Join, gathered, whole, parts);
  }
  return whole ? whole : own;
}

Value BatchUpdate::buildGemm(MatmulOp op) {
  Value left = op.getLeft(), right = op.getRight();
  // The transposed product is that of the transposes, the other way round.
  bool isTransposed = stages.isTransposed(op);
  if (isTransposed)
    std::swap(left, right);
  Value first = wholeOperand(left), second = wholeOperand(right);
  Value result = memory.view(op, Role::Result);
  GemmOp gemm = builder.gemm(first, second, result);
  gemm->setLoc(op.getLoc());
  gemm.setTransposeLeft(stages.isTransposed(left) != isTransposed);
  gemm.setTransposeRight(stages.isTransposed(right) != isTransposed);
  return result;
}

/// Whether an iteration may see elements that no tile covers.
bool BatchUpdate::hasPadding() const {
  if (plan.cut > 1)
    return plan.ownedBy(plan.cut - 1).count < blocks.localElements();
  return plan.layersInRound() > 1 ||
         members * blocks.localElements() >
             blocks.count() * blocks.shape[0] * blocks.shape[1];
}

void BatchUpdate::normalize(dtopt::OrthogonalizeOp op, Value into) {
  // Matrices, rows and columns of zeros stay zero, and change no others.
  if (hasPadding())
    ZeroOp::create(builder, into);
  const WorkTypes &types = buckets.like.types;
  FloatType type = arithmeticTypeFor({types.compute, types.operand});
  KernelBuilder kernel(builder, "normalize." + printToString(types.operand),
                       Domain::Tiled);
  Type wide = kernel.getF64Type();
  // Its inverse stays finite, so that a zero matrix stays zero.
  double floor = std::max(
      op.getEps(), APFloat::getSmallestNormalized(type.getFloatSemantics())
                       .convertToDouble());
  Value norm = math::SqrtOp::create(
      kernel, kernel.load(memory.totals(op), Access::Matrix, wide));
  norm = arith::MaximumFOp::create(kernel, norm,
                                   kernel.pass(constant(builder, floor, wide)));
  Value inverse = convert(
      kernel, arith::DivFOp::create(kernel, constant(kernel, 1, wide), norm),
      type);
  Place from = memory.spill(RuleStages::rootOf(op.getInput()), Access::Whole);
  Value element = arith::MulFOp::create(
      kernel, kernel.load(from.buffer, from.access, type), inverse);
  kernel.store(convert(kernel, element, types.operand), into,
               members > 1 ? Access::Local : Access::Whole);
  launchTiled(kernel, parts, member);
}

/// Orthogonalizes what the Operands region holds.
Value BatchUpdate::iterate(dtopt::OrthogonalizeOp op) {
  Value operands = memory.view(op, Role::Operands);
  Value spare = memory.view(op, Role::Spare);
  SmallVector<Value> squares;
  while (Value square =
             memory.view(op, Role::Square, static_cast<int>(squares.size())))
    squares.push_back(square);
  SmallVector<double> coefficients;
  for (const std::array<double, 3> &triple : op.getIteration().coefficients)
    llvm::append_range(coefficients, triple);
  return OrthogonalizeOp::create(
      builder, op.getLoc(), operands.getType(), operands, spare, squares,
      memory.rounds(), plan.sharesGram() ? team : Value(), coefficients,
      plan.runs, plan.operandOf(blocks.shape).isWide,
      buckets.like.types.operand);
}

/// Each member gets all slices of some layers. The results replace `own`.
Value BatchUpdate::iterateAtOwners(dtopt::OrthogonalizeOp op, Value own) {
  Value received = memory.view(op, Role::Received);
  builder.run<AllToAllOp>(own, received, team);
  copySlices(Direction::Join, received, memory.view(op, Role::Operands),
             memory.rounds());
  copySlices(Direction::Part, received, iterate(op), memory.rounds());
  builder.run<AllToAllOp>(received, own, team);
  return own;
}

/// An all-to-all gives the owners of rows columns to iterate, and another
/// brings the results back.
Value BatchUpdate::iterateCut(dtopt::OrthogonalizeOp op) {
  Value operands = memory.view(op, Role::Operands);
  Value spare = memory.view(op, Role::Spare);
  normalize(op, spare);
  builder.run<AllToAllOp>(spare, operands, team);
  // Each run moves the operands to the other buffer.
  Value other = plan.runs.size() % 2 == 0 ? spare : operands;
  builder.run<AllToAllOp>(iterate(op), other, team);
  return other;
}

void BatchUpdate::takeShare(Value all, Value share, Value coOwners) {
  Value size =
      memory.perRound(countStaticElements(cast<MemRefType>(share.getType())));
  Value position = PositionOp::create(builder, coOwners);
  Value own =
      builder.slice(all, arith::MulIOp::create(builder, position, size), size);
  KernelBuilder kernel(builder, "take_share", Domain::Dense);
  kernel.store(kernel.load(own, Access::Whole, elementTypeOf(all)), share,
               Access::Whole);
  kernel.launchFor(size);
}

Value BatchUpdate::orthogonalize(dtopt::OrthogonalizeOp op) {
  if (plan.reshardsToColumns())
    return iterateCut(op);
  bool hasOwners = plan.route == Route::ToOwner;
  Value all = memory.view(op, Role::Normalized);
  if (plan.spread == 1) {
    normalize(op, hasOwners ? all : memory.view(op, Role::Operands));
    return hasOwners ? iterateAtOwners(op, all) : iterate(op);
  }
  normalize(op, all);
  Value share = memory.view(op, hasOwners ? Role::Share : Role::Operands);
  Value coOwners = SpreadOp::create(builder, parts);
  takeShare(all, share, coOwners);
  builder.run<AllGatherOp>(hasOwners ? iterateAtOwners(op, share) : iterate(op),
                           all, coOwners);
  return all;
}

} // namespace dtopt::sched
