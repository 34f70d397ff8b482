// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Checks the `dtopt.` attributes on other ops.

#include "Verification.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

using namespace mlir;

namespace dtopt {

static LogicalResult reportUnknown(Operation *op, StringRef name,
                                   StringRef place, ArrayRef<StringRef> known) {
  return error(op, DiagId::UnknownAttribute)
         << "dtopt has no attribute '" << name << "' for " << place
         << suggestName(name, known);
}

static LogicalResult verifyEntryAttribute(FunctionOpInterface function,
                                          StringRef name) {
  if (!function->hasAttr(attr::kRanks))
    return error(function, DiagId::BadEntry)
           << name << " belongs on an entry; add " << attr::kRanks;
  if (!function.isPublic() || function.isExternal())
    return error(function, DiagId::BadEntry)
           << "an entry must be public and have a body";
  return AttributeChecker(function)
      .is<RanksAttr>(attr::kRanks, "a #dtopt.ranks<...>")
      .is<StringAttr>(attr::kProgram, "a string")
      .oneOf(attr::kGradsIn, {"local", "synced"})
      .oneOf(attr::kGradsOut, {"local", "synced"})
      .result();
}

static LogicalResult verifyModuleAttributes(Operation *module) {
  Attribute version = module->getAttr(attr::kVersion);
  if (integerOf(version) > kLanguageVersion)
    return error(module, DiagId::UnsupportedVersion)
           << "this module has language version " << *integerOf(version)
           << ", and this dtopt reads up to " << kLanguageVersion;
  return AttributeChecker(module)
      .integer(attr::kVersion, 1, kLanguageVersion)
      .is<StringAttr>(attr::kPartition, "a string")
      .is<DictionaryAttr>(attr::kPlanner, "a dictionary")
      .is<StringAttr>(attr::kTarget, "a string")
      .nonNegative(attr::kCommBufferMb)
      .flag(attr::kSharedMemory)
      .flag(attr::kOneQueue)
      .result();
}

LogicalResult DtoptDialect::verifyOperationAttribute(Operation *op,
                                                     NamedAttribute attribute) {
  StringRef name = attribute.getName();
  SmallVector<StringRef> known;
  auto function = dyn_cast<FunctionOpInterface>(op);
  if (function)
    known = {attr::kRanks, attr::kProgram, attr::kGradsIn, attr::kGradsOut};
  else if (isa<ModuleOp>(op))
    known = {attr::kVersion,  attr::kPartition,    attr::kPlanner,
             attr::kTarget,   attr::kCommBufferMb, attr::kSharedMemory,
             attr::kOneQueue, attr::kLowered};
  else if (isa<ParamOp>(op))
    known = {attr::kOwners,  attr::kCut,    attr::kGramRuns, attr::kKeepsSlices,
             attr::kInPlace, attr::kSpread, attr::kShards,   attr::kDevice};
  else if (isDtoptOp(op) || isa<CommunicationOpInterface>(op))
    known = {attr::kDevice, attr::kSizes, attr::kWireType,
             attr::kWireReduction};
  else
    known = {attr::kUniform, attr::kDevice};
  if (isa<ReduceBucketOp, UpdateBucketOp>(op))
    known.push_back(attr::kFused);
  if (isa<CommunicationOpInterface>(op))
    known.push_back(attr::kLaunch);
  if (isa<GroupOp>(op))
    known.push_back(attr::kPairs);
  if (!llvm::is_contained(known, name))
    return reportUnknown(op, name, op->getName().getStringRef(), known);

  if (function)
    return verifyEntryAttribute(function, name);
  if (isa<ModuleOp>(op))
    return verifyModuleAttributes(op);
  return AttributeChecker(op)
      .is<DenseI64ArrayAttr>(attr::kOwners, "an array<i64>")
      .is<IntegerAttr>(attr::kCut, "an integer")
      .is<DenseI64ArrayAttr>(attr::kGramRuns, "an array<i64>")
      .is<UnitAttr>(attr::kKeepsSlices, "a name without a value")
      .is<UnitAttr>(attr::kInPlace, "a name without a value")
      .is<IntegerAttr>(attr::kSpread, "an integer")
      .is<IntegerAttr>(attr::kShards, "an integer")
      .is<DeviceKindAttr>(attr::kDevice, "a #dtopt.own_device<...>")
      .oneOf(attr::kSizes, {"proved", "checked"})
      .integer(attr::kLaunch, 0, INT32_MAX)
      .check(attr::kPairs, "an array<i64> of pairs of positions",
             [](Attribute found) {
               auto ends = dyn_cast<DenseI64ArrayAttr>(found);
               return ends && ends.size() % 2 == 0 &&
                      llvm::all_of(ends.asArrayRef(),
                                   [](int64_t end) { return end >= 0; });
             })
      .is<UnitAttr>(attr::kFused, "without a value")
      .is<TypeAttr>(attr::kWireType, "a type")
      .is<StringAttr>(attr::kWireReduction, "a string")
      .check(attr::kUniform, "a name, or have no value",
             llvm::IsaPred<StringAttr, UnitAttr>)
      .result();
}

LogicalResult DtoptDialect::verifyRegionArgAttribute(Operation *op, unsigned,
                                                     unsigned argument,
                                                     NamedAttribute attribute) {
  if (attribute.getName() != attr::kUniform)
    return reportUnknown(op, attribute.getName(), "an argument",
                         {attr::kUniform});
  if (!isa<StringAttr>(attribute.getValue()))
    return error(op, DiagId::BadAttribute)
           << attr::kUniform << " on argument " << argument
           << " must be a name such as \"lr\"";
  return success();
}

LogicalResult
DtoptDialect::verifyRegionResultAttribute(Operation *op, unsigned, unsigned,
                                          NamedAttribute attribute) {
  return reportUnknown(op, attribute.getName(), "a result", {});
}

} // namespace dtopt
