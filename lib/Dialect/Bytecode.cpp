#include "Bytecode.h"

#include "dtopt/Dialect/Diagnostics.h"
#include "dtopt/Dialect/Ops.h"

using namespace mlir;

namespace dtopt {
namespace {

struct Version : DialectVersion {
  explicit Version(uint64_t number) : number(number) {}
  uint64_t number;
};

/// Reads an op's attributes in a chain, up to the first fault.
struct AttributeReader {
  DialectBytecodeReader &reader;
  bool isValid = true;

  template <typename... Kinds>
  AttributeReader &optional(Kinds &...attributes) {
    isValid =
        isValid && (succeeded(reader.readOptionalAttribute(attributes)) && ...);
    return *this;
  }
  AttributeReader &name(StringAttr &attribute) {
    isValid = isValid && succeeded(reader.readAttribute(attribute));
    return *this;
  }
  AttributeReader &since(uint64_t first, Attribute &attribute) {
    auto version = reader.getDialectVersion<DtoptDialect>();
    bool isOlder = succeeded(version) &&
                   static_cast<const Version *>(*version)->number < first;
    return isOlder ? *this : optional(attribute);
  }
  LogicalResult result() const { return success(isValid); }
};

} // namespace

void Bytecode::writeVersion(DialectBytecodeWriter &writer) const {
  writer.writeVarInt(kLanguageVersion);
}

std::unique_ptr<DialectVersion>
Bytecode::readVersion(DialectBytecodeReader &reader) const {
  uint64_t number = 0;
  if (failed(reader.readVarInt(number)))
    return nullptr;
  if (number < 1 || number > kLanguageVersion) {
    reader.emitError() << "[" << ruleName(Rule::UnsupportedVersion)
                       << "] this bytecode has language version " << number
                       << ", and this dtopt reads up to " << kLanguageVersion;
    return nullptr;
  }
  return std::make_unique<Version>(number);
}

LogicalResult SgdOp::readProperties(DialectBytecodeReader &reader,
                                    OperationState &state) {
  Properties &own = state.getOrAddProperties<Properties>();
  return AttributeReader{reader}
      .optional(own.momentum, own.nesterov)
      .name(own.sym_name)
      .optional(own.weight_decay)
      .since(2, own.dampening)
      .result();
}

void SgdOp::writeProperties(DialectBytecodeWriter &writer) {
  const Properties &own = getProperties();
  writer.writeOptionalAttribute(own.momentum);
  writer.writeOptionalAttribute(own.nesterov);
  writer.writeAttribute(own.sym_name);
  writer.writeOptionalAttribute(own.weight_decay);
  writer.writeOptionalAttribute(own.dampening);
}

LogicalResult AdamWOp::readProperties(DialectBytecodeReader &reader,
                                      OperationState &state) {
  Properties &own = state.getOrAddProperties<Properties>();
  return AttributeReader{reader}
      .optional(own.beta1, own.beta2, own.eps)
      .name(own.sym_name)
      .optional(own.weight_decay)
      .since(2, own.amsgrad)
      .result();
}

void AdamWOp::writeProperties(DialectBytecodeWriter &writer) {
  const Properties &own = getProperties();
  for (Attribute number : {own.beta1, own.beta2, own.eps})
    writer.writeOptionalAttribute(number);
  writer.writeAttribute(own.sym_name);
  writer.writeOptionalAttribute(own.weight_decay);
  writer.writeOptionalAttribute(own.amsgrad);
}

} // namespace dtopt
