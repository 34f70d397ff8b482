#include "Harness.h"

#include "dtopt/Pipelines/Registration.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Transforms/Passes.h"

#include <cstring>
#include <map>

using namespace mlir;

namespace dtopt::fuzz {

std::string Dice::choose(StringRef choices) {
  SmallVector<StringRef> all;
  choices.split(all, '|');
  return pick(all).str();
}

size_t mutateInPlace(uint8_t *data, size_t size, size_t capacity,
                     function_ref<std::string(std::string)> mutate) {
  std::string changed = mutate({data, data + size});
  if (changed.empty() || changed.size() > capacity)
    return size;
  std::ranges::copy(changed, data);
  return changed.size();
}

/// A context is slow to make, and never frees an attribute.
static MLIRContext *borrowContext() {
  constexpr int kUses = 2000;
  static int uses = 0;
  static MLIRContext *context = nullptr;
  if (!context) {
    registerAllPasses();
    registerTransformsPasses();
  }
  if (uses++ % kUses == 0) {
    delete context;
    DialectRegistry registry;
    registerAllDialects(registry);
    context = new MLIRContext(registry, MLIRContext::Threading::DISABLED);
    context->allowUnregisteredDialects();
    context->printOpOnDiagnostic(false);
  }
  return context;
}

Trial::Trial()
    : context(borrowContext()), handler(context, [this](Diagnostic &said) {
        std::string text = said.str();
        if (said.getSeverity() == DiagnosticSeverity::Error)
          errors.push_back(text);
      }) {}

void Trial::expect(bool holds, StringRef what) const {
  if (holds)
    return;
  llvm::errs() << "finding: expected that " << what << "\n";
  for (const std::string &error : errors)
    llvm::errs() << "  " << error << "\n";
  std::abort();
}

bool Trial::hasSaid(StringRef text) const {
  return llvm::any_of(errors,
                      [&](StringRef error) { return error.contains(text); });
}

LogicalResult Trial::runPasses(StringRef pipeline, ModuleOp module) {
  PassManager passes(context, ModuleOp::getOperationName(),
                     PassManager::Nesting::Implicit);
  if (failed(parsePassPipeline(pipeline, passes, llvm::nulls())))
    return failure();
  count("options read");
  errors.clear();
  LogicalResult result = passes.run(module);
  expect(failed(result) == !errors.empty(), "passes fail just with an error");
  // Such as that of MLIR's verifier on what a pass has built.
  expect(errors.empty() || errors.front().starts_with('['),
         "the first error has a rule");
  return result;
}

void count(StringRef stage) {
  struct Counts : std::map<std::string, int64_t> {
    ~Counts() {
      for (const auto &[name, number] : *this)
        printf("%s: %s\n", name.c_str(), std::to_string(number).c_str());
    }
  };
  static Counts counts;
  ++counts[stage.str()];
}

} // namespace dtopt::fuzz
