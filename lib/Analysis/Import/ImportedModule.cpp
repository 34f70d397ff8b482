// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Runs the importers on a copy, and maps what the verifier saw back to the
// input.

#include "ImportedModule.h"

#include "Importers.h"
#include "dtopt/Analysis/Import.h"
#include "dtopt/Dialect/Bufferization.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace dtopt {

void registerImportDialects(DialectRegistry &registry) {
  registry.insert<arith::ArithDialect, bufferization::BufferizationDialect,
                  cf::ControlFlowDialect, DtoptDialect, foreign::ForeignDialect,
                  func::FuncDialect, scf::SCFDialect, tensor::TensorDialect,
                  ub::UBDialect>();
}

namespace {

/// What a module has that the verifier cannot follow as it stands.
struct Forms {
  bool jumps = false, buffers = false, dialects = false;
};

} // namespace

static bool takesUniformBuffer(Operation *op) {
  auto entry = dyn_cast<FunctionOpInterface>(op);
  return entry &&
         llvm::any_of(llvm::seq(entry.getNumArguments()), [&](unsigned index) {
           return isa<MemRefType>(entry.getArgumentTypes()[index]) &&
                  entry.getArgAttr(index, attr::kUniform);
         });
}

static Forms findForms(ModuleOp module) {
  Forms forms;
  forms.buffers = llvm::any_of(llvm::make_pointer_range(module.getOps()),
                               takesUniformBuffer);
  DenseSet<OperationName> seen;
  module.walk([&](Operation *op) {
    forms.buffers |= hasMemRefs(op) &&
                     (isBufferized(op) || isa<CommunicationOpInterface>(op));
    OperationName name = op->getName();
    if (!seen.insert(name).second)
      return;
    forms.jumps |= op->getNumSuccessors() > 0 ||
                   isa<affine::AffineForOp, affine::AffineIfOp>(op);
    forms.dialects |=
        foreign::isHlo(name) ||
        llvm::is_contained({"mpi", "shard"}, name.getDialectNamespace());
  });
  return forms;
}

/// In a module without entries, all ranks run each public function that no
/// other calls.
static void declareEntries(ModuleOp module) {
  auto functions = llvm::to_vector(module.getOps<FunctionOpInterface>());
  if (llvm::any_of(functions, [](FunctionOpInterface function) {
        return function->hasAttr(attr::kRanks);
      }))
    return;
  DenseSet<Attribute> called;
  module.walk([&](CallOpInterface call) {
    if (auto name = dyn_cast<SymbolRefAttr>(call.getCallableForCallee()))
      called.insert(name.getLeafReference());
  });
  for (FunctionOpInterface function : functions)
    if (function.isPublic() && !function.isExternal() &&
        !called.contains(function.getNameAttr())) {
      function->setAttr(attr::kRanks,
                        RanksAttr::get(module.getContext(), {}, {}));
      function->setAttr(attr::kProgram, function.getNameAttr());
    }
}

ImportedModule::ImportedModule(VerifierInput input) : input(input) {
  Forms forms = findForms(input.module);
  if (input.moduleInfo && !forms.jumps && !forms.buffers && !forms.dialects)
    return;
  if (forms.dialects && failed(foreign::checkHloOrder(input.module))) {
    this->input.moduleInfo = nullptr;
    return;
  }
  // A pass has loaded them already.
  MLIRContext *context = input.module.getContext();
  DialectRegistry needed;
  registerImportDialects(needed);
  for (StringRef name : needed.getDialectNames())
    needed.getDialectAllocator(name)(context);

  IRMapping copies;
  copy = cast<ModuleOp>(input.module->clone(copies));
  for (auto [original, own] : copies.getOperationMap())
    if (isa<CommunicationOpInterface>(original))
      originals[own] = original;

  // Jumps come after shard's ops, which upstream would delete as pure.
  foreign::Declarations declarations(*copy, input.moduleInfo, input.ranks);
  if (forms.dialects) {
    foreign::importHlo(declarations);
    if (hasForeignCommunication(input.module))
      declareEntries(*copy);
    foreign::importShard(declarations);
  }
  if (forms.jumps)
    foreign::structureControlFlow(*copy);
  if (forms.dialects)
    foreign::importMpi(declarations);
  declarations.offerMesh({{"rank", 1}}, copy->getLoc());
  isGuessed = declarations.isSizeGuessed();
  if (forms.buffers || forms.dialects) {
    restoreTensors(*copy);
    foreign::forwardBuffers(*copy);
  }
  moduleInfo = ModuleInfo::build(*copy->getOps<MeshOp>().begin());
}

Observations ImportedModule::translate(Observations seen) const {
  if (!copy)
    return seen;
  auto originalOf = [&](Operation *op) {
    return isa<foreign::TransferOp>(op) ? nullptr : originals.lookup(op);
  };
  auto groupOf = [&](const GroupInfo *group) {
    return group->op
               ? input.moduleInfo->findGroup(FlatSymbolRefAttr::get(group->op))
               : nullptr;
  };
  Observations own;
  own.faults = seen.faults;
  own.unproven = seen.unproven;
  own.launchOrders = seen.launchOrders;
  own.hasSeenAll = seen.hasSeenAll;
  for (const auto &[receiver, senders] : seen.senders)
    if (Operation *original = originalOf(receiver))
      own.senders[original].insert_range(llvm::map_range(senders, originalOf));
  for (const GroupInfo *group : seen.groupsWithOpenSizes)
    if (const GroupInfo *original = groupOf(group))
      own.groupsWithOpenSizes.insert(original);
  for (auto &[group, pairs] : seen.pairs)
    if (const GroupInfo *original = groupOf(group))
      own.pairs[original] = std::move(pairs);
  for (auto [op, delay] : seen.delays)
    if (Operation *original = originalOf(op))
      own.delays[original] = delay;
  for (auto [op, launch] : seen.launches)
    if (Operation *original = originalOf(op))
      own.launches[original] = launch;
  return own;
}

} // namespace dtopt
