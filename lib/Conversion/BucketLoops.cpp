// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Rolls long runs of bucket ops into loops. A gradient op becomes a few ops for
// each bucket, and with thousands of buckets, upstream's passes and LLVM would
// take minutes over that straight-line code.

#include "Lowering.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace dtopt {

constexpr size_t kLongRun = 512;

static FlatSymbolRefAttr bucketOf(Operation *op) {
  return isDtoptOp(op) ? op->getAttrOfType<FlatSymbolRefAttr>("bucket")
                       : nullptr;
}

/// Whether the two are lowered alike, but for the bucket's index.
static bool areAlike(Operation *a, Operation *b) {
  auto formOf = [&](Operation *op) {
    auto wait = dyn_cast<WaitBucketOp>(op);
    return std::tuple(op->getName(), op->getLoc(), op->getRawDictionaryAttrs(),
                      wait && wait.getGradients(),
                      wait && wait.getParameters());
  };
  return formOf(a) == formOf(b) &&
         llvm::equal(a->getOperands(), b->getOperands());
}

/// Gives the switch that a loop over `table` runs for each of its pairs of a
/// case and a bucket, and that bucket.
static std::pair<scf::IndexSwitchOp, Value>
buildLoop(RuntimeBuilder &builder, ArrayRef<int64_t> table, int64_t cases) {
  Type word = builder.getI64Type();
  OpBuilder detached(builder.getContext());
  auto global = LLVM::GlobalOp::create(
      detached, builder.getLoc(), LLVM::LLVMArrayType::get(word, table.size()),
      /*isConstant=*/true, LLVM::Linkage::Private, "dtopt.buckets",
      builder.getI64TensorAttr(table), sizeof(int64_t));
  builder.addSymbol(global);
  Value start = LLVM::AddressOfOp::create(builder, global);
  Value first = builder.i64(0), end = builder.i64(std::ssize(table));
  auto loop = scf::ForOp::create(builder, first, end, builder.i64(2));
  builder.setInsertionPointToStart(loop.getBody());
  Value pair = builder.advance(start, word, loop.getInductionVar());
  Value bucket = builder.loadField(pair, sizeof(int64_t), word);
  auto choice = scf::IndexSwitchOp::create(
      builder, TypeRange(), builder.loadField(pair, 0, builder.getIndexType()),
      llvm::to_vector(llvm::seq(cases)), cases);
  for (Region &region : choice->getRegions()) {
    builder.createBlock(&region);
    scf::YieldOp::create(builder);
  }
  return {choice, bucket};
}

static void roll(Lowering &lowering, ArrayRef<Operation *> run) {
  SmallVector<Operation *> forms;
  std::vector<int64_t> table;
  for (Operation *op : run) {
    table.push_back(
        llvm::find_if(forms,
                      [&](Operation *form) { return areAlike(form, op); }) -
        forms.begin());
    if (table.back() == std::ssize(forms))
      forms.push_back(op);
    table.push_back(lowering.plan.bucket(bucketOf(op)).index);
  }
  lowering.builder.setInsertionPoint(run.front());
  lowering.builder.setLoc(run.front()->getLoc());
  auto [choice, bucket] = buildLoop(lowering.builder, table, std::ssize(forms));
  for (auto [region, form] : llvm::zip(choice.getCaseRegions(), forms)) {
    region.front().push_front(form->clone());
    lowering.bucketsInLoops[&region.front()] = bucket;
  }
  for (Operation *op : run)
    op->erase();
}

void rollBucketOps(Lowering &lowering) {
  std::vector<std::vector<Operation *>> runs;
  lowering.moduleInfo.module->walk([&](Operation *op) {
    if (!bucketOf(op))
      return;
    if (runs.empty() || runs.back().back()->getNextNode() != op)
      runs.emplace_back();
    runs.back().push_back(op);
  });
  for (const std::vector<Operation *> &run : runs)
    if (run.size() >= kLongRun)
      roll(lowering, run);
}

} // namespace dtopt
