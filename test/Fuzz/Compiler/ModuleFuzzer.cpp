// Takes a module through bytecode and the whole pipeline. The options
// follow from the input, so that a finding can be run again.

#include "Harness.h"
#include "ModuleMutator.h"
#include "TextLimits.h"
#include "dtopt/Dialect/ModuleInfo.h"
#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/Regex.h"
#include "llvm/Support/xxhash.h"

using namespace mlir;
using namespace dtopt;
using namespace dtopt::fuzz;

static OwningOpRef<ModuleOp> parse(StringRef input, MLIRContext *context) {
  if (findLimitViolation({input, ""}))
    return nullptr;
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBufferCopy(input), {});
  return parseSourceFile<ModuleOp>(sources, ParserConfig(context, false));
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
  FailureOr<std::unique_ptr<ModuleInfo>> moduleInfo = buildModuleInfo(module);
  if (failed(moduleInfo) || !*moduleInfo)
    return true;
  int64_t matrices = 0;
  for (const ParamInfo &param : (*moduleInfo)->params)
    if (const MatrixLayout &layout = param.matrix; param.layers > 0)
      matrices += param.layers * (layout.split.empty() || layout.splitJoin
                                      ? 1
                                      : layout.whole()[layout.splitDim] /
                                            llvm::sum_of(layout.split));
  return matrices <= 2048 && (*moduleInfo)->mesh.worldSize() <= 4096;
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
  // Upstream's parsers crash on these, or ask for gigabytes.
  static const llvm::Regex kUpstreamFaults(
      "^ML\xefR|#[0-9]{7}|"
      "from_elements[^\n]*([{!]|[0-9]{4}|x[0-9]+x[0-9]+x)|"
      "iterator_types[^[]*\\[([^]]*,)?[[:space:]]*[^]\"#[:space:]]|"
      "(dimensions|permutation)[[:space:]]*=[[:space:]]*"
      "([^[:space:][]|$|\\[[^]]*([^][:space:]0-9,]|$))");
  OwningOpRef<ModuleOp> module;
  if (!kUpstreamFaults.match(input))
    module = parse(input, trial.getContext());
  if (!module)
    return kNotWorthKeeping;
  count("parsed");
  if (failed(verify(*module)) || !isSmall(*module))
    return 0;
  count("valid");

  std::string text = print(*module, false);
  // MLIR reads @"", but will not print it.
  if (!StringRef(text).contains("<<INVALID EMPTY SYMBOL>>"))
    trial.expect(bool(parse(text, trial.getContext())), "it prints as text");
  module = passThroughBytecode(trial, *module);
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
  return mutateInPlace(data, size, capacity, [&](const std::string &input) {
    return mutateModule(input, dice);
  });
}
