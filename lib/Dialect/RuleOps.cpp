// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The shapes that a rule's ops give, and what a rule may hold.

#include "Verification.h"
#include "dtopt/Dialect/RuleShapes.h"
#include "dtopt/Support/Limits.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace dtopt {

static bool isArithmetic(Operation *op) {
  return isa_and_present<arith::ArithDialect, math::MathDialect>(
             op->getDialect()) &&
         llvm::all_of(op->getResultTypes(),
                      [](Type type) { return type.isIntOrFloat(); });
}

static InFlightDiagnostic refuseInRule(Operation *op, StringRef where) {
  return error(op, DiagId::BadRule)
         << op->getName().getStringRef() << " cannot stand in " << where
         << "; use ops of arith and math on single numbers";
}

LogicalResult RuleOp::verify() {
  Type weight = RuleShape::weight().type(getContext());
  Type number = Float64Type::get(getContext());
  if (!llvm::equal(getBody().getArgumentTypes(),
                   ArrayRef{weight, weight, number, number}))
    return error(*this, DiagId::BadRule)
           << "a rule takes the weight and its gradient, each a "
           << printToString(weight)
           << ", and the rate and the step count, each an f64";
  if (Block &body = getBody().front();
      body.empty() || !isa<ApplyOp>(body.back()))
    return error(*this, DiagId::BadRule) << "a rule ends with dtopt.apply";
  // Before upstream's verifiers, which would only speak of types.
  for (Operation &op : getBody().front())
    if (!isDtoptOp(&op) &&
        llvm::any_of(op.getOperandTypes(), llvm::IsaPred<RuleTensorType>))
      return error(&op, DiagId::BadRule)
             << "only dtopt's ops take a rule's tensors; write dtopt.map "
             << op.getName().getStringRef() << "(...)";
  return verifyDeclaration(*this);
}

/// Square tensors are the only ones whose layout does not follow from their
/// shape.
static LogicalResult verifyLayouts(Block &body) {
  DenseMap<Value, bool> transposed;
  auto lookUp = [&](Value value) { return transposed.lookup(value); };
  auto refuse = [](Operation *op) {
    return error(op, DiagId::Unplaceable)
           << "this needs a square tensor transposed element by element, and a "
              "transpose can only go into a product; swap the product's "
              "operands instead";
  };
  for (Operation &op : body) {
    for (Value result : op.getResults()) {
      std::optional<bool> layout = isStoredTransposed(result, lookUp);
      if (!layout)
        return refuse(&op);
      transposed[result] = *layout;
    }
    if (isa<ApplyOp, StateOp>(op))
      for (Value kept : op.getOperands())
        if (RuleShape::of(kept).isSquare() && lookUp(kept))
          return refuse(&op);
  }
  return success();
}

LogicalResult RuleOp::verifyRegions() {
  int64_t size = 0;
  getBody().walk([&](Operation *) { ++size; });
  if (size > kMaxRuleOps)
    return error(*this, DiagId::TooLarge)
           << "a rule has at most " << kMaxRuleOps << " ops, not " << size;
  OrthogonalizeOp earlier;
  for (Operation &op : getBody().front()) {
    if (!isArithmetic(&op) &&
        !isa<SettingOp, StateOp, ExtentOp, MapOp, AggregateOp, TransposeOp,
             MatmulOp, OrthogonalizeOp, ApplyOp>(op))
      return refuseInRule(&op, "a rule") << ", and dtopt.map for tensors";
    if (auto iteration = dyn_cast<OrthogonalizeOp>(op);
        iteration && std::exchange(earlier, iteration))
      return error(iteration, DiagId::Unplaceable)
             << "the planner chooses one iteration for each matrix, and this "
                "is the rule's second";
  }
  return verifyLayouts(getBody().front());
}

LogicalResult OptimizerOp::verify() {
  for (NamedAttribute setting : getSettings())
    if (!numberOf(setting.getValue()))
      return error(*this, DiagId::BadAttribute)
             << setting.getName().strref() << " must be a number, not "
             << printToString(setting.getValue());
  return verifyDeclaration(*this);
}

LogicalResult OptimizerOp::verifySymbolUses(SymbolTableCollection &symbols) {
  if (failed(verifyReference<RuleOp>(*this, getRuleAttr(), symbols)))
    return failure();
  auto rule = lookUp<RuleOp>(symbols, *this, getRuleAttr());
  SmallVector<StringRef> known;
  for (SettingOp setting : rule.getOps<SettingOp>())
    known.push_back(setting.getName());
  for (NamedAttribute setting : getSettings())
    if (StringRef name = setting.getName(); !llvm::is_contained(known, name))
      return error(*this, DiagId::UnknownAttribute)
             << printToString(getRuleAttr()) << " has no setting '" << name
             << "'" << suggestName(name, known);
  return success();
}

LogicalResult SettingOp::verify() {
  if (getIsSigned() && getLimit())
    return error(*this, DiagId::BadRule) << "a signed setting has no limit";
  return success();
}

static LogicalResult verifyFits(Operation *op, Value value, Type place,
                                const Twine &role) {
  RuleShape wanted = RuleShape::of(place);
  if (wanted.joinedWith(RuleShape::of(value)) == wanted)
    return success();
  return error(op, DiagId::BadRule)
         << role << " is a " << printToString(place) << ", and a "
         << printToString(value.getType()) << " does not broadcast to that";
}

LogicalResult StateOp::verify() {
  if (RuleShape::of(getType()) == RuleShape::weight().transposed())
    return error(*this, DiagId::Unplaceable)
           << "state is divided as the weight is, so it cannot have the "
              "weight's transposed shape; keep its transpose";
  if (getName().empty() || getName() == "master")
    return error(*this, DiagId::BadRule)
           << "state needs a name other than \"\" and \"master\"";
  return getFirst() ? verifyFits(*this, getFirst(), getType(), "this state")
                    : success();
}

LogicalResult ApplyOp::verify() {
  auto rule = cast<RuleOp>((*this)->getParentOp());
  auto states = llvm::to_vector(rule.getOps<StateOp>());
  if (getValues().size() != states.size() + 1)
    return error(*this, DiagId::BadRule)
           << "give the new weight and the new value of each state: "
           << states.size() + 1 << " values, not " << getValues().size();
  for (auto [state, value] : llvm::zip(states, getValues().drop_front()))
    if (failed(verifyFits(*this, value, state.getType(),
                          "state '" + state.getName() + "'")))
      return failure();
  return verifyFits(*this, getValues().front(), rule.getWeight().getType(),
                    "the weight");
}

static std::optional<RuleShape> broadcast(TypeRange types) {
  std::optional<RuleShape> shape = RuleShape();
  for (Type type : types)
    shape = shape ? shape->joinedWith(RuleShape::of(type)) : shape;
  return shape;
}

void MapOp::build(OpBuilder &builder, OperationState &state, ValueRange inputs,
                  function_ref<SmallVector<Value>(ValueRange)> body) {
  OpBuilder::InsertionGuard guard(builder);
  Block *block = builder.createBlock(
      state.addRegion(), {},
      SmallVector<Type>(inputs.size(), builder.getF64Type()),
      SmallVector<Location>(inputs.size(), state.location));
  SmallVector<Value> results = body(block->getArguments());
  YieldOp::create(builder, state.location, results);
  state.addOperands(inputs);
  state.types.assign(results.size(), broadcast(inputs.getTypes())
                                         .value_or(RuleShape())
                                         .type(builder.getContext()));
}

LogicalResult MapOp::verifyRegions() {
  std::optional<RuleShape> shape = broadcast(getInputs().getTypes());
  if (!shape)
    return error(*this, DiagId::BadRule)
           << "these shapes do not broadcast: " << getInputs().getTypes()
           << "; is a dtopt.transpose missing?";
  Block &body = getBody().front();
  for (Operation &op : body.without_terminator())
    if (!isArithmetic(&op))
      return refuseInRule(&op, "a map");
  auto areNumbers = [](TypeRange types, size_t count) {
    return types.size() == count &&
           llvm::all_of(types, std::mem_fn(&Type::isF64));
  };
  if (body.empty() || !isa<YieldOp>(body.back()) ||
      !areNumbers(body.getArgumentTypes(), getInputs().size()) ||
      !areNumbers(body.back().getOperandTypes(), getNumResults()) ||
      llvm::any_of(getResultTypes(),
                   [&](Type type) { return RuleShape::of(type) != shape; }))
    return error(*this, DiagId::BadRule)
           << "a map takes an f64 for each input, and yields one for each "
              "result, which has the inputs' common shape";
  return success();
}

LogicalResult AggregateOp::inferReturnTypes(MLIRContext *context,
                                            std::optional<Location>,
                                            Adaptor adaptor,
                                            SmallVectorImpl<Type> &types) {
  RuleShape input = RuleShape::of(adaptor.getInput()), result;
  if (adaptor.getPer() == Line::Row)
    result.height = input.height;
  else if (adaptor.getPer() == Line::Column)
    result.width = input.width;
  types.push_back(result.type(context));
  return success();
}

LogicalResult TransposeOp::inferReturnTypes(MLIRContext *context,
                                            std::optional<Location>,
                                            Adaptor adaptor,
                                            SmallVectorImpl<Type> &types) {
  types.push_back(RuleShape::of(adaptor.getInput()).transposed().type(context));
  return success();
}

LogicalResult MatmulOp::inferReturnTypes(MLIRContext *context,
                                         std::optional<Location> loc,
                                         Adaptor adaptor,
                                         SmallVectorImpl<Type> &types) {
  RuleShape left = RuleShape::of(adaptor.getLeft());
  RuleShape right = RuleShape::of(adaptor.getRight());
  if (left.width != right.height && loc)
    error(*loc, DiagId::BadRule)
        << "a " << printToString(adaptor.getLeft().getType())
        << " cannot be multiplied by a "
        << printToString(adaptor.getRight().getType())
        << "; is a dtopt.transpose missing?";
  types.push_back(RuleShape{left.height, right.width}.type(context));
  return success(left.width == right.height);
}

LogicalResult OrthogonalizeOp::verify() {
  RuleShape shape = RuleShape::of(getType());
  if (shape == RuleShape::weight() || shape == RuleShape::weight().transposed())
    return success();
  return error(*this, DiagId::Unplaceable)
         << "the planner chooses an iteration for the weight's shape, so this "
            "needs a tensor of its rows and columns, not a "
         << printToString(getType());
}

LogicalResult StepCountOp::verifySymbolUses(SymbolTableCollection &symbols) {
  if (failed(verifyReference<ParamOp>(*this, getParamAttr(), symbols)))
    return failure();
  if (lookUp<ParamOp>(symbols, *this, getParamAttr()).getOptimizer())
    return success();
  return error(*this, DiagId::BadSymbol)
         << printToString(getParamAttr())
         << " is frozen and takes no steps; name a trained parameter";
}

} // namespace dtopt
