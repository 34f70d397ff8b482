// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Summarizes a dtopt.rule, and builds one from a built-in or a host's
// optimizer.

#include "dtopt/Dialect/RuleInfo.h"

#include "dtopt/Dialect/Real.h"

using namespace mlir;

namespace dtopt {

RuleInfo::RuleInfo(Operation *declaration, RuleOp rule)
    : op(declaration), definition(rule),
      kind(rule.getKind().value_or(rule.getSymName())),
      seesMatrices(rule.getShapes()) {
  auto optimizer = dyn_cast<OptimizerOp>(declaration);
  for (Operation &inner : rule.getOps()) {
    if (auto state = dyn_cast<StateOp>(inner)) {
      states.push_back({state.getName(), RuleShape::of(state.getType())});
      seesMatrices |= states.back().shape != RuleShape::weight();
    } else if (auto setting = dyn_cast<SettingOp>(inner)) {
      StringRef name = setting.getName();
      settings.push_back(
          {name,
           valueOr(optimizer ? optimizer.getSettings().get(name) : nullptr,
                   setting.getValueAttr().getValueAsDouble()),
           valueOr<double>(setting.getLimitAttr(), Setting().limit),
           setting.getIsSigned()});
    } else if (auto iteration = dyn_cast<OrthogonalizeOp>(inner)) {
      orthogonalization = iteration.getIteration();
    }
    hasGemm |= isa<MatmulOp>(inner);
    seesMatrices |=
        isa<ExtentOp, AggregateOp, TransposeOp, MatmulOp, OrthogonalizeOp>(
            inner);
  }
  // Ops that differ only in their settings share a built rule.
  if (auto source = dyn_cast<UpdateRuleOpInterface>(declaration))
    settings = source.getSettings();
}

int64_t RuleInfo::countDividedStates() const {
  return llvm::count_if(states, [](const State &state) {
    return state.shape == RuleShape::weight();
  });
}

std::pair<OperationName, Attribute> formOf(UpdateRuleOpInterface rule) {
  NamedAttrList form(rule->getAttrDictionary());
  form.erase(SymbolTable::getSymbolAttrName());
  for (const Setting &setting : rule.getSettings())
    form.set(setting.name, UnitAttr::get(rule->getContext()));
  return {rule->getName(), form.getDictionary(rule->getContext())};
}

OwningOpRef<RuleOp> buildRule(UpdateRuleOpInterface source) {
  ImplicitLocOpBuilder builder(source.getLoc(), source.getContext());
  OwningOpRef<RuleOp> rule = RuleOp::create(
      builder,
      builder.getStringAttr(source->getName().stripDialect() + "_rule"),
      source->getName().getIdentifier(), /*shapes=*/Attribute());
  Type tensor = RuleShape::weight().type(builder.getContext());
  Type number = builder.getF64Type();
  builder.createBlock(&rule->getBody(), {}, {tensor, tensor, number, number},
                      SmallVector<Location>(4, source.getLoc()));

  SmallVector<Value> settings,
      inputs = {rule->getWeight(), rule->getGradient()};
  for (const Setting &setting : source.getSettings())
    settings.push_back(SettingOp::create(
        builder, builder.getStringAttr(setting.name),
        builder.getF64FloatAttr(setting.value),
        std::isinf(setting.limit) ? nullptr
                                  : builder.getF64FloatAttr(setting.limit),
        setting.isSigned ? builder.getUnitAttr() : nullptr));
  for (StringRef name : source.getStateNames())
    inputs.push_back(StateOp::create(
        builder, source.getStateShape(name).type(builder.getContext()), name,
        Value()));
  SmallVector<Value> scalars =
      source.buildScalars(builder, rule->getRate(), rule->getStep(), settings);
  for (Value &scalar : scalars)
    if (scalar.getType() != number)
      scalar = arith::ExtFOp::create(builder, number, scalar);

  auto build = [&](ValueRange tensors,
                   function_ref<SmallVector<Value>(ValueRange)> body) {
    return source.takesWholeTensors()
               ? body(tensors)
               : MapOp::create(builder, tensors, body).getResults();
  };
  SmallVector<Value> results = build(inputs, [&](ValueRange given) {
    SmallVector<Value> values = given.drop_front();
    values[0] = source.buildDirection(builder, scalars, given[0], given[1],
                                      MutableArrayRef(values).drop_front());
    return values;
  });
  if (auto iteration = source.getOrthogonalization()) {
    Real direction = orthogonalize({builder, results[0]}, *iteration);
    results[0] = direction * scaleOf(builder, *iteration);
  }
  results[0] = build({rule->getWeight(), results[0]}, [&](ValueRange given) {
    return SmallVector<Value>{
        source.buildWeight(builder, scalars, given[0], given[1])};
  })[0];
  ApplyOp::create(builder, results);
  // A rule's options leave some of its formulas unused.
  for (Operation &op :
       llvm::make_early_inc_range(llvm::reverse(rule->getBody().front())))
    if (isOpTriviallyDead(&op))
      op.erase();
  return rule;
}

} // namespace dtopt
