// Takes a module, as text or bytecode, through the whole pipeline. The options
// follow from the input, so that a finding can be run again.

#include "DamageCheck.h"
#include "Harness.h"
#include "LastResort.h"
#include "ModuleMutator.h"
#include "TextLimits.h"
#include "dtopt/Dialect/Model.h"
#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/Regex.h"
#include "llvm/Support/xxhash.h"

#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

using namespace mlir;
using namespace dtopt;
using namespace dtopt::fuzz;

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" __attribute__((weak)) void
__sanitizer_set_death_callback(void (*)());
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

static OwningOpRef<ModuleOp> parse(StringRef input, MLIRContext *context) {
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBufferCopy(input), {});
  if (failed(verifyTextLimits(sources, *context)))
    return nullptr;
  DamageCheck check(context);
  auto module =
      parseSourceFile<ModuleOp>(sources, ParserConfig(context, false));
  if (module && isBytecode({input, ""}) && check.isDamaged(*module))
    return nullptr;
  return module;
}

/// The tools end with an error where MLIR's reader crashes. This must go on.
static bool isReadable(StringRef bytecode, MLIRContext *context) {
  pid_t child = fork();
  if (child == 0) {
    if (__sanitizer_set_death_callback)
      __sanitizer_set_death_callback(nullptr);
    close(STDERR_FILENO);
    ParserGuard guard({bytecode, ""}, "");
    itimerval sooner{.it_value = {.tv_usec = 100'000}};
    setitimer(ITIMER_VIRTUAL, &sooner, nullptr);
    _exit(parse(bytecode, context) ? 0 : 2);
  }
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  if (status != 0 && WEXITSTATUS(status) != 2)
    count("bytecode that crashes or hangs MLIR's reader");
  return status == 0;
}

static std::string print(ModuleOp module, bool isGeneric) {
  std::string text;
  llvm::raw_string_ostream out(text);
  module.print(
      out, OpPrintingFlags().assumeVerified().printGenericOpForm(isGeneric));
  return text;
}

static OwningOpRef<ModuleOp> passThroughBytecode(Trial &trial,
                                                 ModuleOp module) {
  std::string bytes;
  llvm::raw_string_ostream out(bytes);
  trial.expect(succeeded(writeBytecodeToFile(module, out)), "it is written");
  OwningOpRef<ModuleOp> copy = parse(bytes, trial.getContext());
  trial.expect(copy && print(*copy, true) == print(module, true),
               "its bytecode reads as it was written");
  return copy;
}

/// Larger ones are valid too, but take seconds each.
static bool isSmall(ModuleOp module) {
  FailureOr<std::unique_ptr<Model>> model = buildModel(module);
  if (failed(model) || !*model)
    return true;
  int64_t matrices = 0;
  for (const ParamInfo &param : (*model)->params)
    if (const MatrixLayout &layout = param.matrix; param.layers > 0)
      matrices += param.layers * (layout.split.empty() || layout.splitJoin
                                      ? 1
                                      : layout.whole()[layout.splitDim] /
                                            llvm::sum_of(layout.split));
  return matrices <= 2048 && (*model)->mesh.worldSize() <= 4096;
}

static std::string drawOptions(StringRef input, ModuleOp module) {
  Dice dice(llvm::xxh3_64bits(input));
  std::string options = "plan=/dev/null";
  if (auto target = module->getAttrOfType<StringAttr>(attr::kTarget);
      !target || dice.oneIn(8))
    options += " target=" + dice.choose("cpu|cpu|cuda|cuda|xpu|xpu-legacy");
  else if (llvm::is_contained({"cuda", "xpu", "xpu-legacy"}, target.strref()))
    options += " target=" + target.str();
  options += dice.choose("| allow-unproven allow-launch-order");
  options += dice.choose("||| reconcile-wire-types");
  if (module->hasAttr(attr::kPartition))
    return options + dice.choose("| audit=false");
  for (const char *choices :
       {"|| comm-buffer-mb=0| comm-buffer-mb=0.001", "||| partition=size",
        "|| newton-schulz=gram| newton-schulz=plain", "||| cut-matrices=false",
        "|||| memory-cap-mb=0.1| memory-cap-mb=100", "||| shared-memory=false"})
    options += dice.choose(choices);
  return options;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  constexpr int kNotWorthKeeping = -1;
  StringRef input(reinterpret_cast<const char *>(data), size);
  Trial trial;
  count("inputs");
  bool isText = !isBytecode({input, ""});
  OwningOpRef<ModuleOp> module;
  // Upstream's op parsers crash on these, and the tools' guard then ends them.
  static const llvm::Regex kGuarded(
      "from_elements[^\n]*[{!]|"
      "(dimensions|permutation)[[:space:]]*=[[:space:]]*"
      "([^[:space:][]|$|\\[[^]]*([^][:space:]0-9,]|$))");
  if (isText ? !kGuarded.match(input) : isReadable(input, trial.getContext()))
    module = parse(input, trial.getContext());
  if (!module)
    return kNotWorthKeeping;
  count(isText ? "parsed as text" : "parsed as bytecode");
  if (failed(verify(*module)) || !isSmall(*module))
    return 0;
  count("valid");

  std::string text = print(*module, false);
  if (isText) {
    // MLIR reads @"", but will not print it.
    if (!StringRef(text).contains("<<INVALID EMPTY SYMBOL>>"))
      trial.expect(bool(parse(text, trial.getContext())), "it prints as text");
    module = passThroughBytecode(trial, *module);
  }
  std::string options = drawOptions(input, *module);
  if (succeeded(trial.runPasses("dtopt-pipeline{" + options + "}", *module)))
    count("lowered");
  static const llvm::Regex kInternal(
      "bucket|expansion|squares|dtopt\\.(partition|planner|target|comm_buffer|"
      "fused|owners|shards|cut|gram_runs|keeps_slices|sizes)");
  // The audit may find a real hang behind what was let through as unproven.
  if (StringRef(options).contains("allow-unproven") &&
      trial.hasSaid("[audit-hang]"))
    return 0;
  trial.expect(!(trial.hasSaid("[audit-") || trial.hasSaid("[bad-plan]")) ||
                   kInternal.match(text),
               "the compiler's own plan is right with " + options);
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity,
                               unsigned seed) {
  Dice dice(seed);
  return mutateInPlace(data, size, capacity, [&](std::string input) {
    if (!isBytecode({input, ""}))
      return mutateModule(input, dice);
    // Most bytes are small numbers, shifted left, with the lowest bit set.
    char &byte = input[dice.below(input.size())];
    byte = static_cast<char>(dice.oneIn(4) ? dice.below(256)
                                           : dice.below(32) * 2 + 1);
    return input;
  });
}
