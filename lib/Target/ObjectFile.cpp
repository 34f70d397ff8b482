// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Translates a module to LLVM IR, optimizes it, and generates the host's code.

#include "dtopt/Target/ObjectFile.h"

#include "dtopt/Conversion/Passes.h"
#include "dtopt/Dialect/Diagnostics.h"
#include "dtopt/Pipelines/Passes.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/ExecutionEngine/OptUtils.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/Analysis/TargetLibraryInfo.h"
#include "llvm/ExecutionEngine/Orc/JITTargetMachineBuilder.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/TargetParser/X86TargetParser.h"

using namespace mlir;

namespace dtopt {

static llvm::Expected<std::unique_ptr<llvm::TargetMachine>>
createHostMachine(const std::string &processor) {
  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
  auto host = llvm::orc::JITTargetMachineBuilder::detectHost();
  if (!host)
    return host.takeError();
  host->setRelocationModel(llvm::Reloc::PIC_)
      .setCodeModel(llvm::CodeModel::Small);
  auto machine = host->createTargetMachine();
  if (!machine || processor == "native")
    return machine;
  // LLVM would abort on one that has no 64-bit mode.
  const llvm::Triple &triple = host->getTargetTriple();
  if (processor != "generic" &&
      (!(*machine)->getMCSubtargetInfo()->isCPUStringValid(processor) ||
       (triple.isX86() &&
        llvm::X86::parseArchX86(processor, /*Only64Bit=*/true) ==
            llvm::X86::CK_None)))
    return llvm::createStringError("there is no " + triple.getArchName() +
                                   " processor '" + processor + "'");
  return host->setCPU(processor).setFeatures("").createTargetMachine();
}

static LogicalResult verifyAllOps(ModuleOp module,
                                  function_ref<bool(Operation *)> hasCode) {
  WalkResult result =
      module.walk<WalkOrder::PreOrder>([&](Operation *op) -> WalkResult {
        if (hasCode(op))
          return WalkResult::advance();
        return error(op, DiagId::UnsupportedOnTarget)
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
      return error(declaration ? declaration : module, DiagId::BadType)
             << "the C library's " << function.getName() << " has another type";
    }
  return success();
}

/// The runtime's versions unwind where these would give null. They come in
/// last, since LLVM optimizes what it knows.
static void allocateThroughRuntime(llvm::Module &code) {
  for (llvm::Function &function : code)
    if (!function.isDeclaration()) {
      function.setUWTableKind(llvm::UWTableKind::Default);
    } else if (llvm::is_contained({"malloc", "calloc", "free"},
                                  function.getName())) {
      function.setName("dtopt_rt_" + function.getName().str());
    }
}

static LogicalResult lowerToLLVM(ModuleOp module) {
  // MLIR aborts if it misses an extension, which a host may not know to add.
  DialectRegistry registry;
  registerAllDialects(registry);
  module.getContext()->appendDialectRegistry(registry);

  PassManager passes(module.getContext());
  populateLowerToLLVM(passes);
  auto isLowered = [](Operation *op) {
    return llvm::is_contained({"builtin", "llvm"},
                              op->getName().getDialectNamespace());
  };
  if (failed(verifyAllOps(module, std::mem_fn(&Operation::isRegistered))))
    return failure();
  if (failed(passes.run(module)))
    return error(module, DiagId::UnsupportedOnTarget)
           << "the foreign code above cannot be compiled for this target";
  return verifyAllOps(module, isLowered);
}

LogicalResult emitPtx(ModuleOp module, llvm::raw_ostream &out) {
  if (failed(lowerToLLVM(module)))
    return failure();
  for (auto global : module.getOps<LLVM::GlobalOp>())
    if (global.getSection() == kPtxSection) {
      out << cast<StringAttr>(global.getValueAttr()).strref().drop_back();
      return success();
    }
  return error(module, DiagId::BadOption) << "only target=cuda has PTX";
}

LogicalResult emitObjectFile(ModuleOp module, llvm::raw_pwrite_stream &out,
                             const CodeOptions &options) {
  auto machine = createHostMachine(options.processor);
  if (!machine)
    return error(module, DiagId::BadOption)
           << llvm::toString(machine.takeError());
  if (failed(lowerToLLVM(module)))
    return failure();

  MLIRContext &context = *module.getContext();

  registerBuiltinDialectTranslation(context);
  registerLLVMDialectTranslation(context);
  llvm::LLVMContext llvmContext;
  std::unique_ptr<llvm::Module> code =
      translateModuleToLLVMIR(module, llvmContext);
  if (!code)
    return failure();

  code->setTargetTriple((*machine)->getTargetTriple());
  code->setDataLayout((*machine)->createDataLayout());
  if (failed(verifyLibraryPrototypes(module, *code)))
    return failure();
  for (llvm::GlobalObject &symbol : code->global_objects())
    if (!symbol.isDeclaration() && symbol.getName() != kSetupFunction)
      symbol.setLinkage(llvm::GlobalValue::InternalLinkage);
  if (llvm::Error problem = makeOptimizingTransformer(
          /*optLevel=*/2, /*sizeLevel=*/0, machine->get())(code.get()))
    return error(module, DiagId::UnsupportedOnTarget)
           << llvm::toString(std::move(problem));
  allocateThroughRuntime(*code);
  if (!options.alias.empty() && !code->getNamedValue(options.alias))
    llvm::GlobalAlias::create(options.alias, code->getFunction(kSetupFunction));

  llvm::legacy::PassManager emitter;
  if ((*machine)->addPassesToEmitFile(emitter, out, nullptr,
                                      llvm::CodeGenFileType::ObjectFile))
    return error(module, DiagId::UnsupportedOnTarget)
           << "LLVM cannot write object files for this machine";
  emitter.run(*code);
  return success();
}

} // namespace dtopt
