// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Stores the planner's options on the module, for later passes to read back.

#include "dtopt/Analysis/Planner.h"

#include <cmath>

using namespace mlir;

namespace dtopt {

static constexpr StringLiteral kForm = "newton_schulz", kCuts = "cut_matrices",
                               kCap = "memory_cap_mb";

DictionaryAttr PlannerOptions::record(MLIRContext *context) const {
  Builder builder(context);
  NamedAttrList items;
  if (form != Form::Auto)
    items.set(kForm,
              builder.getStringAttr(form == Form::Plain ? "plain" : "gram"));
  if (!cutsMatrices)
    items.set(kCuts, builder.getBoolAttr(false));
  if (memoryCap)
    items.set(kCap, builder.getF64FloatAttr(std::ldexp(*memoryCap, -20)));
  return items.empty() ? nullptr : items.getDictionary(context);
}

PlannerOptions PlannerOptions::recordedOn(Operation *module) {
  PlannerOptions options;
  auto items = module->getAttrOfType<DictionaryAttr>(attr::kPlanner);
  if (!items)
    return options;
  if (auto form = items.getAs<StringAttr>(kForm))
    options.form = form == "plain" ? Form::Plain : Form::Gram;
  if (auto cuts = items.getAs<BoolAttr>(kCuts))
    options.cutsMatrices = cuts.getValue();
  if (auto cap = items.getAs<FloatAttr>(kCap))
    options.memoryCap = std::ldexp(cap.getValueAsDouble(), 20);
  return options;
}

} // namespace dtopt
