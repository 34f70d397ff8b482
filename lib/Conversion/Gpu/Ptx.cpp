// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Drives LLVM's NVPTX back end, and links libdevice only if a kernel needs it.

#include "Ptx.h"

#include "dtopt/Dialect/Diagnostics.h"
#include "mlir/ExecutionEngine/OptUtils.h"
#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/Target/LLVMIR/Dialect/GPU/GPUToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/IRReader/IRReader.h"
#include "llvm/Linker/Linker.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

using namespace mlir;

namespace dtopt {

constexpr StringLiteral kLibdevicePrefix = "__nv_";

void registerPtxTranslations(DialectRegistry &registry) {
  registerGPUDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  registerNVVMDialectTranslation(registry);
}

static std::string findLibdevice() {
  if (const char *path = std::getenv("DTOPT_LIBDEVICE"))
    return path;
  const char *roots[] = {std::getenv("CUDA_HOME"), std::getenv("CUDA_PATH"),
                         "/usr/local/cuda", "/usr/lib/cuda"};
  for (const char *root : roots)
    if (std::string path =
            std::string(root ? root : "") + "/nvvm/libdevice/libdevice.10.bc";
        root && llvm::sys::fs::exists(path))
      return path;
  return "";
}

/// What one instruction can do of a libdevice function's work; null if not all.
static llvm::Value *buildInstruction(llvm::Function &function,
                                     llvm::IRBuilder<> &builder) {
  namespace Intrinsic = llvm::Intrinsic;
  StringRef name = function.getName().drop_front(kLibdevicePrefix.size());
  auto arguments = llvm::to_vector_of<llvm::Value *>(
      llvm::make_pointer_range(function.args()));
  llvm::FPClassTest test = llvm::StringSwitch<llvm::FPClassTest>(name)
                               .Cases({"finitef", "isfinited"}, llvm::fcFinite)
                               .Cases({"isnanf", "isnand"}, llvm::fcNan)
                               .Cases({"isinff", "isinfd"}, llvm::fcInf)
                               .Default(llvm::fcNone);
  if (test != llvm::fcNone)
    return builder.CreateZExt(builder.createIsFPClass(arguments.front(), test),
                              function.getReturnType());
  name.consume_back("f");
  Intrinsic::ID intrinsic = llvm::StringSwitch<Intrinsic::ID>(name)
                                .Case("ceil", Intrinsic::ceil)
                                .Case("copysign", Intrinsic::copysign)
                                .Case("fabs", Intrinsic::fabs)
                                .Case("floor", Intrinsic::floor)
                                .Case("fma", Intrinsic::fma)
                                .Case("fmax", Intrinsic::maxnum)
                                .Case("fmin", Intrinsic::minnum)
                                .Case("sqrt", Intrinsic::sqrt)
                                .Default(Intrinsic::not_intrinsic);
  if (intrinsic == Intrinsic::not_intrinsic)
    return nullptr;
  return builder.CreateIntrinsic(function.getReturnType(), intrinsic,
                                 arguments);
}

static bool needsLibdevice(const llvm::Function &function) {
  return function.isDeclaration() &&
         function.getName().starts_with(kLibdevicePrefix);
}

/// With these defined here, a step needs no CUDA Toolkit.
static void defineSimpleFunctions(llvm::Module &code) {
  for (llvm::Function &function : code) {
    if (!needsLibdevice(function))
      continue;
    llvm::IRBuilder<> builder(
        llvm::BasicBlock::Create(code.getContext(), "", &function));
    if (llvm::Value *result = buildInstruction(function, builder))
      builder.CreateRet(result);
    else
      function.deleteBody();
  }
}

/// A call that still needs libdevice, or null.
static Operation *findLibraryCall(Operation *device, const llvm::Module &code) {
  Operation *found = nullptr;
  device->walk([&](Operation *op) {
    auto name = op->getAttrOfType<FlatSymbolRefAttr>("callee");
    const llvm::Function *callee =
        name ? code.getFunction(name.getValue()) : nullptr;
    if (!found && callee && needsLibdevice(*callee))
      found = op;
  });
  return found;
}

static LogicalResult linkLibdevice(llvm::Module &code, Operation *user) {
  llvm::SMDiagnostic problem;
  std::string path = findLibdevice();
  std::unique_ptr<llvm::Module> library =
      path.empty()
          ? nullptr
          : llvm::getLazyIRFileModule(path, problem, code.getContext());
  if (library) {
    library->setTargetTriple(code.getTargetTriple());
    library->setDataLayout(code.getDataLayout());
  }
  if (library &&
      !llvm::Linker::linkModules(code, std::move(library),
                                 llvm::Linker::LinkOnlyNeeded) &&
      llvm::none_of(code, needsLibdevice))
    return success();
  return error(user, DiagId::UnsupportedOnTarget)
         << "on a GPU this needs NVIDIA's libdevice.10.bc, "
         << (path.empty() ? "which was not found"
                          : "and " + path + " is not it")
         << "; set CUDA_HOME to a CUDA Toolkit, or DTOPT_LIBDEVICE to the file";
}

/// Leaves only kernels, each of one piece.
static void inlineEverything(llvm::Module &code) {
  for (llvm::GlobalVariable &global : code.globals())
    if (!global.isDeclaration()) {
      global.setLinkage(llvm::GlobalValue::InternalLinkage);
      // Without it, LLVM may use wider accesses than it aligns the array for.
      global.setAlignment(
          std::max(global.getAlign().valueOrOne(), llvm::Align(16)));
    }
  for (llvm::Function &function : code) {
    if (function.isDeclaration() ||
        function.getCallingConv() == llvm::CallingConv::PTX_Kernel)
      continue;
    function.setLinkage(llvm::GlobalValue::InternalLinkage);
    function.removeFnAttr(llvm::Attribute::OptimizeNone);
    function.removeFnAttr(llvm::Attribute::NoInline);
    function.addFnAttr(llvm::Attribute::AlwaysInline);
  }
}

static std::unique_ptr<llvm::TargetMachine> createMachine(Operation *device) {
  static const bool isReady = [] {
    llvm::InitializeAllTargetInfos();
    llvm::InitializeAllTargets();
    llvm::InitializeAllTargetMCs();
    llvm::InitializeAllAsmPrinters();
    return true;
  }();
  llvm::Triple triple("nvptx64-nvidia-cuda");
  std::string problem;
  const llvm::Target *target =
      llvm::TargetRegistry::lookupTarget(triple, problem);
  if (!isReady || !target) {
    error(device, DiagId::UnsupportedOnTarget)
        << "this LLVM was built without the NVPTX back end";
    return nullptr;
  }
  return std::unique_ptr<llvm::TargetMachine>(
      target->createTargetMachine(triple, "sm_80", "+ptx78", {}, std::nullopt));
}

FailureOr<std::string> translateToPtx(Operation *device) {
  WalkResult lowered = device->walk([](Operation *op) -> WalkResult {
    if (llvm::is_contained({"builtin", "gpu", "llvm", "nvvm"},
                           op->getName().getDialectNamespace()))
      return WalkResult::advance();
    return error(op, DiagId::UnsupportedOnTarget)
           << "there is no GPU code for this " << op->getName().getStringRef();
  });
  if (lowered.wasInterrupted())
    return failure();
  llvm::LLVMContext context;
  std::unique_ptr<llvm::TargetMachine> machine = createMachine(device);
  std::unique_ptr<llvm::Module> code = translateModuleToLLVMIR(device, context);
  if (!machine || !code)
    return failure();
  code->setTargetTriple(machine->getTargetTriple());
  code->setDataLayout(machine->createDataLayout());
  defineSimpleFunctions(*code);
  if (Operation *user = findLibraryCall(device, *code);
      user && failed(linkLibdevice(*code, user)))
    return failure();
  inlineEverything(*code);
  if (llvm::Error problem = makeOptimizingTransformer(
          /*optLevel=*/2, /*sizeLevel=*/0, machine.get())(code.get()))
    return error(device, DiagId::UnsupportedOnTarget)
           << llvm::toString(std::move(problem));

  SmallString<0> ptx;
  llvm::raw_svector_ostream out(ptx);
  llvm::legacy::PassManager emitter;
  if (machine->addPassesToEmitFile(emitter, out, nullptr,
                                   llvm::CodeGenFileType::AssemblyFile))
    return error(device, DiagId::UnsupportedOnTarget)
           << "LLVM cannot write PTX";
  emitter.run(*code);
  return std::string(ptx);
}

} // namespace dtopt
