// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Parsers and printers for meshes, groups, peers, futures and bucket slots.

#include "Syntax.h"

#include "dtopt/Dialect/Diagnostics.h"
#include "mlir/IR/Builders.h"

using namespace mlir;

namespace dtopt {

static ParseResult parseList(AsmParser &parser, ArrayAttr &list,
                             function_ref<ParseResult(Attribute &)> parseItem) {
  SmallVector<Attribute> items;
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&] {
        return parseItem(items.emplace_back());
      }))
    return failure();
  list = parser.getBuilder().getArrayAttr(items);
  return success();
}

static void printList(AsmPrinter &printer, ArrayAttr list,
                      function_ref<void(size_t)> printItem) {
  printer << '[';
  llvm::interleaveComma(llvm::seq(list.size()), printer, printItem);
  printer << ']';
}

ParseResult parseAxisName(AsmParser &parser, StringAttr &name) {
  std::string text;
  if (parser.parseKeywordOrString(&text))
    return failure();
  name = parser.getBuilder().getStringAttr(text);
  return success();
}

static ParseResult parseAxisItem(AsmParser &parser, Attribute &item) {
  StringAttr name;
  ParseResult result = parseAxisName(parser, name);
  item = name;
  return result;
}

ParseResult parseIntegers(AsmParser &parser, DenseI64ArrayAttr &list) {
  SmallVector<int64_t> values;
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&] {
        return parser.parseInteger(values.emplace_back());
      }))
    return failure();
  list = parser.getBuilder().getDenseI64ArrayAttr(values);
  return success();
}

ParseResult parseMeshAxes(OpAsmParser &parser, ArrayAttr &names,
                          DenseI64ArrayAttr &sizes) {
  SmallVector<int64_t> values;
  ParseResult result = parseList(parser, names, [&](Attribute &name) {
    return failure(parseAxisItem(parser, name) || parser.parseEqual() ||
                   parser.parseInteger(values.emplace_back()));
  });
  sizes = parser.getBuilder().getDenseI64ArrayAttr(values);
  return result;
}

void printMeshAxes(OpAsmPrinter &printer, Operation *, ArrayAttr names,
                   DenseI64ArrayAttr sizes) {
  printList(printer, names, [&](size_t axis) {
    printer.printKeywordOrString(cast<StringAttr>(names[axis]));
    printer << " = " << sizes[axis];
  });
}

ParseResult parseGroupMembers(OpAsmParser &parser, ArrayAttr &axes,
                              RanksAttr &where, ArrayAttr &instances) {
  if (succeeded(parser.parseOptionalKeyword("ranks")))
    return parseList(parser, instances, [&](Attribute &item) {
      DenseI64ArrayAttr ranks;
      ParseResult result = parseIntegers(parser, ranks);
      item = ranks;
      return result;
    });
  if (parser.parseKeyword("axes", " or 'ranks'") ||
      parseList(parser, axes,
                [&](Attribute &name) { return parseAxisItem(parser, name); }))
    return failure();
  if (succeeded(parser.parseOptionalKeyword("where")))
    return parser.parseAttribute(where);
  return success();
}

void printGroupMembers(OpAsmPrinter &printer, Operation *, ArrayAttr axes,
                       RanksAttr where, ArrayAttr instances) {
  if (instances) {
    printer << "ranks ";
    printList(printer, instances, [&](size_t index) {
      cast<DenseI64ArrayAttr>(instances[index]).print(printer);
    });
    return;
  }
  printer << "axes ";
  printList(printer, axes, [&](size_t axis) {
    printer.printKeywordOrString(cast<StringAttr>(axes[axis]));
  });
  if (where) {
    printer << " where ";
    printer.printAttribute(where);
  }
}

ParseResult parsePosition(OpAsmParser &parser,
                          std::optional<OpAsmParser::UnresolvedOperand> &value,
                          IntegerAttr &constant) {
  int64_t position = 0;
  OptionalParseResult isConstant = parser.parseOptionalInteger(position);
  if (!isConstant.has_value())
    return parser.parseOperand(value.emplace());
  constant = parser.getBuilder().getI64IntegerAttr(position);
  return *isConstant;
}

void printPosition(OpAsmPrinter &printer, Operation *, Value value,
                   IntegerAttr constant) {
  if (value)
    printer << value;
  else
    printer << constant.getInt();
}

ParseResult parseAwaitedTypes(OpAsmParser &parser, Type &future,
                              SmallVectorImpl<Type> &values) {
  Location loc = parser.getEncodedSourceLoc(parser.getCurrentLocation());
  if (parser.parseType(future))
    return failure();
  auto type = dyn_cast<FutureType>(future);
  if (!type)
    return error(loc, DiagId::BadType)
           << "expected a !dtopt.future, not " << printToString(future);
  if (succeeded(parser.parseOptionalArrow()))
    return parser.parseTypeList(values);
  llvm::append_range(values, type.getValueTypes());
  return success();
}

void printAwaitedTypes(OpAsmPrinter &printer, Operation *, Type future,
                       TypeRange values) {
  printer.printType(future);
  if (llvm::any_of(values, llvm::IsaPred<MemRefType>))
    printer << " -> " << values;
}

ParseResult parseSlots(OpAsmParser &parser, ArrayAttr &params,
                       DenseI64ArrayAttr &offsets) {
  SmallVector<int64_t> values;
  ParseResult result = parseList(parser, params, [&](Attribute &param) {
    return failure(parser.parseAttribute(param) || parser.parseKeyword("at") ||
                   parser.parseInteger(values.emplace_back()));
  });
  offsets = parser.getBuilder().getDenseI64ArrayAttr(values);
  return result;
}

void printSlots(OpAsmPrinter &printer, Operation *, ArrayAttr params,
                DenseI64ArrayAttr offsets) {
  printList(printer, params, [&](size_t slot) {
    printer << params[slot] << " at " << offsets[slot];
  });
}

} // namespace dtopt
