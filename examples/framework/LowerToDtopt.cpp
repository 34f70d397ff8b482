// Each new op takes the location of the op that it replaces, so dtopt's
// diagnostics point at what the user wrote.

#include "Frame.h"

#include "dtopt/Dialect/Ops.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/Pass.h"

using namespace mlir;

namespace frame {
namespace {

void lower(WeightOp weight) {
  OpBuilder builder(weight);
  dtopt::ParamOp::Properties properties;
  properties.setSymName(weight.getSymNameAttr());
  properties.setType(weight.getTypeAttr());
  properties.setOptimizer(weight.getOptimizerAttr());
  dtopt::ParamOp::create(builder, weight.getLoc(), TypeRange(), ValueRange(),
                         properties);
  weight.erase();
}

void lower(TrainOp train, ModuleOp module) {
  ImplicitLocOpBuilder builder(train.getLoc(), train);
  dtopt::MeshOp::Properties mesh;
  mesh.setAxisNames(builder.getStrArrayAttr({"dp"}));
  mesh.setAxisSizes(
      builder.getDenseI64ArrayAttr(train.getReplicasAttr().getInt()));
  dtopt::MeshOp::create(builder, TypeRange(), ValueRange(), mesh);

  auto entry = func::FuncOp::create(
      builder, "frame.step", builder.getFunctionType(builder.getF32Type(), {}));
  entry->setAttr(dtopt::attr::kRanks,
                 dtopt::RanksAttr::get(builder.getContext(), {}, {}));
  entry.setArgAttr(0, dtopt::attr::kUniform, builder.getStringAttr("lr"));
  builder.setInsertionPointToStart(entry.addEntryBlock());
  dtopt::SyncGradsOp::create(builder, /*targets=*/ArrayAttr());
  for (auto rule : module.getOps<dtopt::UpdateRuleOpInterface>())
    dtopt::StepOp::create(builder, FlatSymbolRefAttr::get(rule),
                          entry.getArguments());
  dtopt::ZeroGradsOp::create(builder, /*targets=*/ArrayAttr());
  func::ReturnOp::create(builder);
  train.erase();
}

struct LowerToDtopt : PassWrapper<LowerToDtopt, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(LowerToDtopt)

  StringRef getArgument() const override { return "frame-to-dtopt"; }

  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<dtopt::DtoptDialect, func::FuncDialect>();
  }

  void runOnOperation() override {
    ModuleOp module = getOperation();
    for (WeightOp op : llvm::make_early_inc_range(module.getOps<WeightOp>()))
      lower(op);
    for (TrainOp op : llvm::make_early_inc_range(module.getOps<TrainOp>()))
      lower(op, module);
  }
};

} // namespace

std::unique_ptr<Pass> createLowerToDtoptPass() {
  return std::make_unique<LowerToDtopt>();
}

} // namespace frame
