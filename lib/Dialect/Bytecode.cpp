// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Reads and writes ops' attributes in bytecode, for each language version.

#include "Bytecode.h"

#include "dtopt/Dialect/Diagnostics.h"
#include "dtopt/Dialect/Ops.h"

using namespace mlir;

namespace dtopt {
namespace {

/// The language version of the first release.
constexpr uint64_t kFirstVersion = 2;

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
  template <typename... Kinds>
  AttributeReader &required(Kinds &...attributes) {
    isValid = isValid && (succeeded(reader.readAttribute(attributes)) && ...);
    return *this;
  }
  template <typename... Kinds>
  AttributeReader &since(uint64_t first, Kinds &...attributes) {
    auto version = reader.getDialectVersion<DtoptDialect>();
    bool isOlder = succeeded(version) &&
                   static_cast<const Version *>(*version)->number < first;
    return isOlder ? *this : optional(attributes...);
  }
};

struct AttributeWriter {
  DialectBytecodeWriter &writer;

  template <typename... Kinds>
  AttributeWriter &optional(Kinds... attributes) {
    (writer.writeOptionalAttribute(attributes), ...);
    return *this;
  }
  template <typename... Kinds>
  AttributeWriter &required(Kinds... attributes) {
    (writer.writeAttribute(attributes), ...);
    return *this;
  }
  template <typename... Kinds>
  AttributeWriter &since(uint64_t, Kinds... attributes) {
    return optional(attributes...);
  }
};

// The ops that have gained attributes. The order is part of the format.

void list(auto &chain, MeshOp::Properties &own) {
  chain.required(own.axis_names, own.axis_sizes)
      .optional(own.devices, own.ranks_per_node)
      .since(4, own.nodes);
}

void list(auto &chain, ColorOp::Properties &own) {
  chain.optional(own.divisor, own.shard)
      .required(own.sym_name)
      .optional(own.sync)
      .since(3, own.reduced)
      .since(6, own.host_storage)
      .since(7, own.host_gradients);
}

void list(auto &chain, ParamOp::Properties &own) {
  chain
      .optional(own.color, own.device, own.grad_type, own.master, own.optimizer,
                own.ranks, own.slice_dim, own.slice_of, own.split,
                own.split_dim, own.split_join)
      .required(own.sym_name, own.type)
      .since(5, own.state_type, own.rounding_seed, own.rescale, own.rescale_dim,
             own.stack)
      .since(6, own.sharded_over, own.shard_dims, own.shard_counts);
}

void list(auto &chain, SgdOp::Properties &own) {
  chain.optional(own.momentum, own.nesterov)
      .required(own.sym_name)
      .optional(own.weight_decay, own.dampening)
      .since(5, own.cautious, own.hyperball);
}

void list(auto &chain, AdamWOp::Properties &own) {
  chain.optional(own.beta1, own.beta2, own.eps)
      .required(own.sym_name)
      .optional(own.weight_decay, own.amsgrad)
      .since(5, own.cautious, own.hyperball);
}

void list(auto &chain, MuonOp::Properties &own) {
  chain
      .optional(own.coefficients, own.eps, own.extra_scale, own.input_major,
                own.iteration_type, own.momentum, own.nesterov, own.scale,
                own.steps)
      .required(own.sym_name)
      .optional(own.weight_decay)
      .since(5, own.cautious, own.hyperball);
}

} // namespace

void Bytecode::writeVersion(DialectBytecodeWriter &writer) const {
  writer.writeVarInt(kLanguageVersion);
}

std::unique_ptr<DialectVersion>
Bytecode::readVersion(DialectBytecodeReader &reader) const {
  uint64_t number = 0;
  if (failed(reader.readVarInt(number)))
    return nullptr;
  if (number < kFirstVersion || number > kLanguageVersion) {
    reader.emitError() << "[" << nameOfDiagId(DiagId::UnsupportedVersion)
                       << "] this bytecode has language version " << number
                       << ", and this dtopt reads " << kFirstVersion << " to "
                       << kLanguageVersion;
    return nullptr;
  }
  return std::make_unique<Version>(number);
}

// NOLINTBEGIN(bugprone-macro-parentheses): Op is a type.
#define DTOPT_ENCODE_BY_LIST(Op)                                               \
  LogicalResult Op::readProperties(DialectBytecodeReader &reader,              \
                                   OperationState &state) {                    \
    AttributeReader chain{reader};                                             \
    list(chain, state.getOrAddProperties<Properties>());                       \
    return success(chain.isValid);                                             \
  }                                                                            \
  void Op::writeProperties(DialectBytecodeWriter &writer) {                    \
    AttributeWriter chain{writer};                                             \
    list(chain, getProperties());                                              \
  }
// NOLINTEND(bugprone-macro-parentheses)

DTOPT_ENCODE_BY_LIST(MeshOp)
DTOPT_ENCODE_BY_LIST(ColorOp)
DTOPT_ENCODE_BY_LIST(ParamOp)
DTOPT_ENCODE_BY_LIST(SgdOp)
DTOPT_ENCODE_BY_LIST(AdamWOp)
DTOPT_ENCODE_BY_LIST(MuonOp)

} // namespace dtopt
