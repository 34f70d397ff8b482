// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Restates the borders of shard_map. Outside it a value is a whole array, which
// is the same for all devices if its copies are. Inside, it is equal where its
// shard is.

#include "Hlo.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace dtopt::foreign {

constexpr StringLiteral kCutAs = "cut_as";

std::vector<ValueSharding> readShardings(Operation *op, StringRef name) {
  std::string all = formatAttribute(op, name),
              manual = formatAttribute(op, "manual_axes");
  std::vector<ValueSharding> values;
  StringRef text = StringRef(all).split("<[").second;
  for (int depth = 0; !text.empty();) {
    if (text.consume_front("replicated={")) {
      text = text.split('}').second;
    } else if (text.consume_front("\"")) {
      auto [axis, rest] = text.split('"');
      text = rest;
      if (depth == 1 && StringRef(manual).contains(("\"" + axis + "\"").str()))
        values.back().axes.insert(axis.str());
    } else {
      if (text.front() == '<' && ++depth == 1)
        values.push_back(
            {.mesh = text.drop_front().ltrim("@").split(',').first.str(),
             .text = text.split('>').first.str()});
      depth -= text.front() == '>' ? 1 : 0;
      text = text.drop_front();
    }
  }
  return values;
}

bool isHloComputation(Operation *op) {
  return llvm::is_contained({"sdy.manual_computation", "sdy.named_computation"},
                            hloName(op)) &&
         op->getNumRegions() == 1 &&
         hasHloBody(op->getRegion(0), op->getNumOperands(),
                    op->getNumResults());
}

/// A value that is equal on the devices that have one shard.
static Value buildChoice(Replacer &builder, Declarations &declarations,
                         const Stage &stage, const ValueSharding &sharding) {
  Type type = builder.getIndexType();
  const auto *found = stage.meshes.find(builder.getStringAttr(sharding.mesh));
  if (found == stage.meshes.end())
    return OpaqueOp::create(builder, type);
  std::map<std::vector<int64_t>, std::vector<Rank>> holders;
  for (int64_t device : llvm::seq(stage.countDevices())) {
    std::vector<int64_t> shard;
    int64_t rest = device;
    for (const Axis &axis : llvm::reverse(found->second)) {
      shard.push_back(sharding.axes.contains(axis.name) ? rest % axis.size : 0);
      rest /= axis.size;
    }
    holders[shard].push_back(stage.first + device);
  }
  auto lists = llvm::make_second_range(holders);
  return LocalOp::create(
      builder, type,
      std::ssize(holders) == stage.countDevices()
          ? FlatSymbolRefAttr()
          : declarations.listed({lists.begin(), lists.end()}));
}

static Value buildWholeArray(Replacer &builder, Type type, bool isAgreed) {
  auto whole = OpaqueOp::create(builder, type);
  if (isAgreed)
    whole->setAttr(attr::kUniform, builder.getUnitAttr());
  return whole;
}

/// Shardy's form. Its named computations are the same with no manual axes.
static void importComputation(Declarations &declarations, const Stage &stage,
                              Operation *op) {
  std::vector<ValueSharding> inputs = readShardings(op, "in_shardings"),
                             outputs = readShardings(op, "out_shardings");
  inputs.resize(op->getNumOperands());
  outputs.resize(op->getNumResults());
  Replacer builder(op);
  Block &body = op->getRegion(0).front();
  llvm::StringMap<Value> choices;
  for (auto [argument, whole, sharding] :
       llvm::zip(body.getArguments(), op->getOperands(), inputs)) {
    Value part = whole;
    if (stage.keptShards.contains(argument)) {
      part = PartOp::create(builder, argument.getType(), whole,
                            OpaqueOp::create(builder, builder.getIndexType()));
      part.getDefiningOp()->setAttr(kCutAs,
                                    builder.getStringAttr(sharding.text));
    } else if (!sharding.axes.empty()) {
      Value &choice = choices[sharding.text];
      if (!choice)
        choice = buildChoice(builder, declarations, stage, sharding);
      part = PartOp::create(builder, argument.getType(), whole, choice);
    }
    argument.replaceAllUsesWith(builder.cast(part, argument.getType()));
  }
  body.eraseArguments(0, body.getNumArguments());
  auto scope =
      scf::ExecuteRegionOp::create(builder, body.back().getOperandTypes());
  moveHloBody(op->getRegion(0), scope.getRegion());

  // What is declared to be replicated stays each device's own value.
  SmallVector<Value> results;
  for (auto [own, whole, sharding] :
       llvm::zip(scope.getResults(), op->getResults(), outputs)) {
    // A later shard_map that cuts it alike gives each device its own back.
    for (Operation *user : whole.getUsers())
      if (isa<PartOp>(user) &&
          user->getAttr(kCutAs) == builder.getStringAttr(sharding.text) &&
          user->getResult(0).getType() == own.getType())
        user->getResult(0).replaceAllUsesWith(own);
    results.push_back(
        sharding.axes.empty()
            ? Value(own)
            : buildWholeArray(builder, own.getType(),
                              stage.agreedArrays.contains(whole)));
  }
  builder.replace(results);
}

/// GSPMD's form, in which custom calls stand at the borders.
static bool importBorder(Operation *op) {
  auto target = valueOr<StringRef>(findAttribute(op, "call_target_name"), "");
  bool enters = target == "SPMDFullToShardShape";
  if (op->getNumOperands() != 1 || op->getNumResults() != 1 ||
      (!enters && target != "SPMDShardToFullShape" && target != "Sharding"))
    return false;
  Replacer builder(op);
  Value value = op->getOperand(0);
  Type type = op->getResult(0).getType();
  Operation *annotated = enters ? value.getDefiningOp() : op;
  auto sharding = valueOr<StringRef>(
      annotated ? findAttribute(annotated, "mhlo.sharding") : nullptr, "");
  if (target == "Sharding" || sharding == "{replicated}")
    builder.replace(value);
  else if (sharding.contains("last_tile"))
    builder.replace(OpaqueOp::create(builder, type).getResult());
  else if (!enters)
    builder.replace(buildWholeArray(builder, type, /*isAgreed=*/true));
  else
    builder.replace();
  return true;
}

bool importHloSharding(Declarations &declarations, const Stage &stage,
                       Operation *op) {
  StringRef name = hloName(op);
  if (isHloComputation(op)) {
    importComputation(declarations, stage, op);
    return true;
  }
  if (name == "custom_call")
    return importBorder(op);
  if ((name != "sdy.sharding_constraint" && name != "optimization_barrier") ||
      op->getNumOperands() != op->getNumResults())
    return false;
  Replacer(op).replace(llvm::to_vector(op->getOperands()));
  return true;
}

} // namespace dtopt::foreign
