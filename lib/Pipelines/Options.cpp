#include "dtopt/Pipelines/Options.h"

#include "dtopt/Pipelines/Passes.h"

#include <charconv>

namespace dtopt {

/// A value that is none of the enum's gets a name that the passes refuse.
template <typename Enum>
static std::string spellEnum(Enum value, llvm::ArrayRef<const char *> names) {
  auto index = static_cast<size_t>(value);
  return index < names.size() ? names[index] : std::to_string(index);
}

/// Not with printf, which follows the host's locale.
static std::string spellNumber(std::optional<double> number) {
  if (!number)
    return {};
  char text[32];
  return {text, std::to_chars(text, std::end(text), *number).ptr};
}

void buildPipeline(mlir::OpPassManager &passes,
                   const PipelineOptions &options) {
  PipelinePassOptions spelled;
  spelled.target =
      spellEnum(options.target, {"cpu", "cuda", "xpu", "xpu-legacy"});
  spelled.partition = spellEnum(options.partition, {"cost", "size"});
  spelled.commBufferMb = spellNumber(options.commBufferMb);
  spelled.allowUnproven = options.allowUnproven;
  spelled.allowLaunchOrder = options.allowLaunchOrder;
  spelled.reconcileWireTypes = options.reconcileWireTypes;
  spelled.audit = options.audit;
  spelled.plan = options.planPath;
  spelled.until = options.until;
  spelled.newtonSchulz =
      spellEnum(options.newtonSchulz, {"auto", "plain", "gram"});
  spelled.cutMatrices = options.cutMatrices;
  spelled.memoryCapMb = spellNumber(options.memoryCapMb);
  spelled.sharedMemory = options.sharedMemory;
  populatePipeline(passes, spelled);
}

} // namespace dtopt
