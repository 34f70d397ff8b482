// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Records the language version in bytecode, so that stored modules stay
// readable.

#ifndef DTOPT_LIB_DIALECT_BYTECODE_H
#define DTOPT_LIB_DIALECT_BYTECODE_H

#include "mlir/Bytecode/BytecodeImplementation.h"

namespace dtopt {

/// Bytecode lists an op's attributes by position. To add one, raise
/// kLanguageVersion and give the op a reader in Bytecode.cpp.
struct Bytecode : mlir::BytecodeDialectInterface {
  explicit Bytecode(mlir::Dialect *dialect)
      : BytecodeDialectInterface(dialect) {}

  void writeVersion(mlir::DialectBytecodeWriter &writer) const final;
  std::unique_ptr<mlir::DialectVersion>
  readVersion(mlir::DialectBytecodeReader &reader) const final;
};

} // namespace dtopt

#endif // DTOPT_LIB_DIALECT_BYTECODE_H
