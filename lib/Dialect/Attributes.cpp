// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Registers, parses and prints the dialect's attributes and its future type.

#include "Syntax.h"
#include "dtopt/Dialect/Dialect.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

#include "dtopt/Dialect/Enums.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "dtopt/Dialect/Attributes.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "dtopt/Dialect/Types.cpp.inc"

namespace dtopt {

void DtoptDialect::registerAttributesAndTypes() {
  addAttributes<RanksAttr, DeviceKindAttr>();
  addTypes<FutureType, RuleTensorType>();
}

Attribute RanksAttr::parse(AsmParser &parser, Type) {
  SmallVector<StringAttr> axes;
  SmallVector<DenseI64ArrayAttr> coordinates;
  auto parseAxis = [&]() -> ParseResult {
    if (parseAxisName(parser, axes.emplace_back()) || parser.parseEqual())
      return failure();
    int64_t single = 0;
    OptionalParseResult isSingle = parser.parseOptionalInteger(single);
    if (!isSingle.has_value())
      return parseIntegers(parser, coordinates.emplace_back());
    coordinates.push_back(parser.getBuilder().getDenseI64ArrayAttr(single));
    return *isSingle;
  };
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::LessGreater,
                                     parseAxis))
    return {};
  return get(parser.getContext(), axes, coordinates);
}

void RanksAttr::print(AsmPrinter &printer) const {
  printer << '<';
  llvm::interleaveComma(llvm::zip(getAxes(), getCoordinates()), printer,
                        [&](auto entry) {
                          auto [axis, list] = entry;
                          printer.printKeywordOrString(axis);
                          printer << " = ";
                          if (list.size() == 1)
                            printer << list[0];
                          else
                            list.print(printer);
                        });
  printer << '>';
}

Type FutureType::parse(AsmParser &parser) {
  SmallVector<Type> types;
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::LessGreater, [&] {
        return parser.parseType(types.emplace_back());
      }))
    return {};
  return get(parser.getContext(), types);
}

void FutureType::print(AsmPrinter &printer) const {
  printer << '<';
  llvm::interleaveComma(getValueTypes(), printer);
  printer << '>';
}

} // namespace dtopt
