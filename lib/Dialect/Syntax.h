// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The custom directives of the ops' assembly formats.

#ifndef DTOPT_LIB_DIALECT_SYNTAX_H
#define DTOPT_LIB_DIALECT_SYNTAX_H

#include "dtopt/Dialect/Dialect.h"

namespace dtopt {

mlir::ParseResult parseAxisName(mlir::AsmParser &parser,
                                mlir::StringAttr &name);
/// `[1, 2]`
mlir::ParseResult parseIntegers(mlir::AsmParser &parser,
                                mlir::DenseI64ArrayAttr &list);

/// `[pp = 2, dp = 4]`
mlir::ParseResult parseMeshAxes(mlir::OpAsmParser &parser,
                                mlir::ArrayAttr &names,
                                mlir::DenseI64ArrayAttr &sizes);
void printMeshAxes(mlir::OpAsmPrinter &printer, mlir::Operation *,
                   mlir::ArrayAttr names, mlir::DenseI64ArrayAttr sizes);

/// `axes [pp] where #dtopt.ranks<...>` or `ranks [[0, 1], [2, 3]]`
mlir::ParseResult parseGroupMembers(mlir::OpAsmParser &parser,
                                    mlir::ArrayAttr &axes, RanksAttr &where,
                                    mlir::ArrayAttr &instances);
void printGroupMembers(mlir::OpAsmPrinter &printer, mlir::Operation *,
                       mlir::ArrayAttr axes, RanksAttr where,
                       mlir::ArrayAttr instances);

/// `3` or `%peer`
mlir::ParseResult
parsePosition(mlir::OpAsmParser &parser,
              std::optional<mlir::OpAsmParser::UnresolvedOperand> &value,
              mlir::IntegerAttr &constant);
void printPosition(mlir::OpAsmPrinter &printer, mlir::Operation *,
                   mlir::Value value, mlir::IntegerAttr constant);

/// A future's type, which gives the types of its values too.
mlir::ParseResult parseAwaitedTypes(mlir::OpAsmParser &parser,
                                    mlir::Type &future,
                                    llvm::SmallVectorImpl<mlir::Type> &values);
void printAwaitedTypes(mlir::OpAsmPrinter &printer, mlir::Operation *,
                       mlir::Type future, mlir::TypeRange values);

/// `(%w: !T, %g: !T, %lr: f64, %t: f64) { ... }`
mlir::ParseResult parseRuleBody(mlir::OpAsmParser &parser, mlir::Region &body);
void printRuleBody(mlir::OpAsmPrinter &printer, mlir::Operation *,
                   mlir::Region &body);

/// `[@a at 0, @b at 64]`
mlir::ParseResult parseSlots(mlir::OpAsmParser &parser, mlir::ArrayAttr &params,
                             mlir::DenseI64ArrayAttr &offsets);
void printSlots(mlir::OpAsmPrinter &printer, mlir::Operation *,
                mlir::ArrayAttr params, mlir::DenseI64ArrayAttr offsets);

} // namespace dtopt

#endif // DTOPT_LIB_DIALECT_SYNTAX_H
