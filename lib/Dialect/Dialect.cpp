#include "dtopt/Dialect/Dialect.h"

#include "dtopt/Dialect/Diagnostics.h"
#include "mlir/Bytecode/BytecodeImplementation.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Transforms/InliningUtils.h"

using namespace mlir;

#include "dtopt/Dialect/Dialect.cpp.inc"

namespace dtopt {
namespace {

/// Inlining keeps each rank's order of ops, which is all that they depend on.
struct Inliner : DialectInlinerInterface {
  using DialectInlinerInterface::DialectInlinerInterface;

  bool isLegalToInline(Operation *, Region *, bool, IRMapping &) const final {
    return true;
  }
  bool isLegalToInline(Region *, Region *, bool, IRMapping &) const final {
    return true;
  }
};

struct BytecodeVersion : DialectVersion {
  explicit BytecodeVersion(uint64_t number) : number(number) {}
  uint64_t number;
};

/// Bytecode lists an op's attributes by position. To add one, raise
/// kLanguageVersion and let the op's reader ask for the file's version.
struct Bytecode : BytecodeDialectInterface {
  explicit Bytecode(Dialect *dialect) : BytecodeDialectInterface(dialect) {}

  void writeVersion(DialectBytecodeWriter &writer) const final {
    writer.writeVarInt(kLanguageVersion);
  }

  std::unique_ptr<DialectVersion>
  readVersion(DialectBytecodeReader &reader) const final {
    uint64_t number = 0;
    if (failed(reader.readVarInt(number)))
      return nullptr;
    if (number < 1 || number > kLanguageVersion) {
      reader.emitError() << "[" << ruleName(Rule::UnsupportedVersion)
                         << "] this bytecode has language version " << number
                         << ", and this dtopt reads up to " << kLanguageVersion;
      return nullptr;
    }
    return std::make_unique<BytecodeVersion>(number);
  }
};

} // namespace

void DtoptDialect::initialize() {
  registerAttributesAndTypes();
  registerOps();
  addInterfaces<Inliner, Bytecode>();
}

} // namespace dtopt
