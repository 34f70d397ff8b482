// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Parsers and printers for rules, their tensor type and their maps.

#include "Syntax.h"
#include "dtopt/Dialect/Ops.h"
#include "dtopt/Dialect/RuleShapes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/DialectImplementation.h"

using namespace mlir;

namespace dtopt {

static FailureOr<Extent> parseExtent(AsmParser &parser) {
  SMLoc where = parser.getCurrentLocation();
  if (succeeded(parser.parseOptionalKeyword("rows")))
    return Extent::Rows;
  if (succeeded(parser.parseOptionalKeyword("columns")))
    return Extent::Columns;
  if (int64_t size = 0;
      parser.parseOptionalInteger(size).has_value() && size == 1)
    return Extent::One;
  parser.emitError(where, "expected rows, columns or 1");
  return failure();
}

Type RuleTensorType::parse(AsmParser &parser) {
  if (parser.parseLess())
    return {};
  FailureOr<Extent> height = parseExtent(parser);
  if (failed(height) || parser.parseComma())
    return {};
  FailureOr<Extent> width = parseExtent(parser);
  if (failed(width) || parser.parseGreater())
    return {};
  if (RuleShape{*height, *width}.isNumber()) {
    parser.emitError(parser.getNameLoc(), "a single number is an f64");
    return {};
  }
  return get(parser.getContext(), *height, *width);
}

void RuleTensorType::print(AsmPrinter &printer) const {
  auto word = [](Extent extent) {
    return extent == Extent::One ? "1" : stringifyExtent(extent);
  };
  printer << '<' << word(getHeight()) << ", " << word(getWidth()) << '>';
}

ParseResult parseRuleBody(OpAsmParser &parser, Region &body) {
  SmallVector<OpAsmParser::Argument> arguments;
  return failure(parser.parseArgumentList(arguments,
                                          AsmParser::Delimiter::Paren,
                                          /*allowType=*/true) ||
                 parser.parseRegion(body, arguments));
}

void printRuleBody(OpAsmPrinter &printer, Operation *, Region &body) {
  printer << '(';
  llvm::interleaveComma(
      body.getArguments(), printer,
      [&](BlockArgument argument) { printer.printRegionArgument(argument); });
  printer << ") ";
  printer.printRegion(body, /*printEntryBlockArgs=*/false);
}

/// Gives the body of the short form.
static ParseResult buildPayload(OpAsmParser &parser, SMLoc where,
                                StringRef name, size_t operands, Region &body) {
  MLIRContext *context = parser.getContext();
  context->getOrLoadDialect(name.split('.').first);
  if (!OperationName(name, context).isRegistered())
    return parser.emitError(where) << "there is no op '" << name << "'";
  OpBuilder builder(context);
  Location loc = parser.getEncodedSourceLoc(where);
  Type number = builder.getF64Type();
  Block *block =
      builder.createBlock(&body, {}, SmallVector<Type>(operands, number),
                          SmallVector<Location>(operands, loc));
  Operation *payload = builder.create(loc, builder.getStringAttr(name),
                                      block->getArguments(), number);
  YieldOp::create(builder, loc, payload->getResults());
  return success();
}

ParseResult MapOp::parse(OpAsmParser &parser, OperationState &state) {
  SMLoc where = parser.getCurrentLocation();
  SmallVector<OpAsmParser::UnresolvedOperand> inputs;
  SmallVector<OpAsmParser::Argument> elements;
  SmallVector<Type> types;
  StringRef payload;
  bool isShort = succeeded(parser.parseOptionalKeyword(&payload));
  if ((isShort ? parser.parseOperandList(inputs, AsmParser::Delimiter::Paren)
               : parser.parseAssignmentList(elements, inputs)) ||
      parser.parseOptionalAttrDict(state.attributes) ||
      parser.parseColonTypeList(types) ||
      parser.resolveOperands(inputs, types, where, state.operands))
    return failure();
  for (OpAsmParser::Argument &element : elements)
    element.type = parser.getBuilder().getF64Type();
  Region &body = *state.addRegion();
  if (isShort ? buildPayload(parser, where, payload, inputs.size(), body)
              : parser.parseRegion(body, elements))
    return failure();

  // The verifier says what is wrong with shapes that do not broadcast.
  RuleShape shape;
  for (Type type : types)
    shape = shape.joinedWith(RuleShape::of(type)).value_or(shape);
  if (shape.isNumber())
    return parser.emitError(where, "a map needs a tensor; numbers take the ops "
                                   "of arith and math directly");
  if (body.empty() || body.front().empty())
    return parser.emitError(where, "a map ends with dtopt.yield");
  state.types.assign(body.front().back().getNumOperands(),
                     shape.type(parser.getContext()));
  return success();
}

/// The op that the short form names, if there is such a form.
static Operation *findPayload(Block &body) {
  Operation &first = body.front();
  bool isPlain = llvm::all_of(first.getAttrDictionary(), [](NamedAttribute a) {
    auto flags = dyn_cast<arith::FastMathFlagsAttr>(a.getValue());
    return flags && flags.getValue() == arith::FastMathFlags::none;
  });
  return isPlain && first.getNextNode() == &body.back() &&
                 first.getNumResults() == 1 &&
                 llvm::equal(first.getOperands(), body.getArguments()) &&
                 llvm::equal(first.getResults(), body.back().getOperands())
             ? &first
             : nullptr;
}

void MapOp::print(OpAsmPrinter &printer) {
  Operation *payload = findPayload(getBody().front());
  printer << ' ';
  if (payload) {
    printer << payload->getName().getStringRef() << '(' << getInputs();
  } else {
    printer << '(';
    llvm::interleaveComma(llvm::zip(getBody().getArguments(), getInputs()),
                          printer, [&](auto pair) {
                            printer << std::get<0>(pair) << " = "
                                    << std::get<1>(pair);
                          });
  }
  printer << ')';
  printer.printOptionalAttrDict((*this)->getAttrs());
  printer << " : " << getInputs().getTypes();
  if (payload)
    return;
  printer << ' ';
  printer.printRegion(getBody(), /*printEntryBlockArgs=*/false);
}

} // namespace dtopt
