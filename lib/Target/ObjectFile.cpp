#include "dtopt/Target/ObjectFile.h"

#include "dtopt/Conversion/Passes.h"
#include "dtopt/Dialect/Diagnostics.h"
#include "dtopt/Pipelines/Passes.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/Analysis/TargetLibraryInfo.h"
#include "llvm/ExecutionEngine/Orc/JITTargetMachineBuilder.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/TargetSelect.h"

using namespace mlir;

namespace dtopt {

static llvm::Expected<std::unique_ptr<llvm::TargetMachine>>
createHostMachine() {
  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
  auto host = llvm::orc::JITTargetMachineBuilder::detectHost();
  if (!host)
    return host.takeError();
  return host->setRelocationModel(llvm::Reloc::PIC_)
      .setCodeModel(llvm::CodeModel::Small)
      .createTargetMachine();
}

static void optimize(llvm::Module &module, llvm::TargetMachine &machine) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager callGraph;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(callGraph);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, callGraph, modules);
  builder.buildPerModuleDefaultPipeline(llvm::OptimizationLevel::O2)
      .run(module, modules);
}

static LogicalResult verifyAllOps(ModuleOp module,
                                  function_ref<bool(Operation *)> hasCode) {
  WalkResult result =
      module.walk<WalkOrder::PreOrder>([&](Operation *op) -> WalkResult {
        if (hasCode(op))
          return WalkResult::advance();
        return error(op, Rule::UnsupportedOnTarget)
               << "there is no code for " << op->getName().getStringRef()
               << "; rewrite it with simpler ops of linalg, tensor, scf, math "
                  "or arith";
      });
  return failure(result.wasInterrupted());
}

/// The linker matches names alone, so `tanh` on an f32 would get the f64
/// function.
static LogicalResult verifyLibraryPrototypes(ModuleOp module,
                                             const llvm::Module &code) {
  llvm::TargetLibraryInfoImpl library(code.getTargetTriple());
  for (const llvm::Function &function : code)
    if (llvm::LibFunc known{}; function.isDeclaration() &&
                               !function.use_empty() &&
                               library.getLibFunc(function.getName(), known) &&
                               !library.getLibFunc(function, known)) {
      Operation *declaration = module.lookupSymbol(function.getName());
      return error(declaration ? declaration : module, Rule::BadType)
             << "the C library's " << function.getName() << " has another type";
    }
  return success();
}

LogicalResult emitObjectFile(ModuleOp module, llvm::raw_pwrite_stream &out) {
  MLIRContext &context = *module.getContext();
  PassManager passes(&context);
  populateLowerToLLVM(passes);
  auto isLowered = [](Operation *op) {
    return llvm::is_contained({"builtin", "llvm"},
                              op->getName().getDialectNamespace());
  };
  if (failed(verifyAllOps(module, std::mem_fn(&Operation::isRegistered))))
    return failure();
  if (failed(passes.run(module)))
    return error(module, Rule::UnsupportedOnTarget)
           << "the foreign code above cannot be compiled for this processor";
  if (failed(verifyAllOps(module, isLowered)))
    return failure();

  registerBuiltinDialectTranslation(context);
  registerLLVMDialectTranslation(context);
  llvm::LLVMContext llvmContext;
  std::unique_ptr<llvm::Module> code =
      translateModuleToLLVMIR(module, llvmContext);
  if (!code)
    return failure();
  auto machine = createHostMachine();
  if (!machine)
    return error(module, Rule::UnsupportedOnTarget)
           << llvm::toString(machine.takeError());
  code->setTargetTriple((*machine)->getTargetTriple());
  code->setDataLayout((*machine)->createDataLayout());
  if (failed(verifyLibraryPrototypes(module, *code)))
    return failure();
  for (llvm::GlobalObject &symbol : code->global_objects())
    if (!symbol.isDeclaration() && symbol.getName() != kSetupFunction)
      symbol.setLinkage(llvm::GlobalValue::InternalLinkage);
  optimize(*code, **machine);

  llvm::legacy::PassManager emitter;
  if ((*machine)->addPassesToEmitFile(emitter, out, nullptr,
                                      llvm::CodeGenFileType::ObjectFile))
    return error(module, Rule::UnsupportedOnTarget)
           << "LLVM cannot write object files for this machine";
  emitter.run(*code);
  return success();
}

} // namespace dtopt
