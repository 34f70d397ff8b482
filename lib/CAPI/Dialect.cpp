// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Wraps the dialect's attribute and type for C hosts.

#include "dtopt-c/Dialect.h"

#include "dtopt/Dialect/Dialect.h"
#include "mlir/CAPI/Registration.h"

using namespace dtopt;
using llvm::cast;

MLIR_DEFINE_CAPI_DIALECT_REGISTRATION(Dtopt, dtopt, DtoptDialect)

/// MLIR aborts when it makes an attribute of a dialect that is not loaded.
static mlir::MLIRContext *withDialect(MlirContext context) {
  unwrap(context)->loadDialect<DtoptDialect>();
  return unwrap(context);
}

MlirAttribute dtoptRanksAttrGet(MlirContext context, intptr_t count,
                                const MlirAttribute *axes,
                                const MlirAttribute *coordinates) {
  llvm::SmallVector<mlir::StringAttr> names;
  llvm::SmallVector<mlir::DenseI64ArrayAttr> lists;
  for (intptr_t index = 0; index < count; ++index) {
    names.push_back(
        llvm::dyn_cast_if_present<mlir::StringAttr>(unwrap(axes[index])));
    lists.push_back(llvm::dyn_cast_if_present<mlir::DenseI64ArrayAttr>(
        unwrap(coordinates[index])));
    if (!names.back() || !lists.back())
      return {};
  }
  return wrap(RanksAttr::get(withDialect(context), names, lists));
}

bool dtoptAttributeIsARanks(MlirAttribute attribute) {
  return llvm::isa_and_present<RanksAttr>(unwrap(attribute));
}

MlirTypeID dtoptRanksAttrGetTypeID() { return wrap(RanksAttr::getTypeID()); }

intptr_t dtoptRanksAttrGetNumAxes(MlirAttribute ranks) {
  return std::ssize(cast<RanksAttr>(unwrap(ranks)).getAxes());
}

MlirAttribute dtoptRanksAttrGetAxis(MlirAttribute ranks, intptr_t index) {
  return wrap(mlir::Attribute(cast<RanksAttr>(unwrap(ranks)).getAxes()[index]));
}

MlirAttribute dtoptRanksAttrGetCoordinates(MlirAttribute ranks,
                                           intptr_t index) {
  return wrap(cast<RanksAttr>(unwrap(ranks)).getCoordinates()[index]);
}

MlirType dtoptFutureTypeGet(MlirContext context, intptr_t count,
                            const MlirType *values) {
  llvm::SmallVector<mlir::Type> types;
  return wrap(
      FutureType::get(withDialect(context), unwrapList(count, values, types)));
}

bool dtoptTypeIsAFuture(MlirType type) {
  return llvm::isa_and_present<FutureType>(unwrap(type));
}

MlirTypeID dtoptFutureTypeGetTypeID() { return wrap(FutureType::getTypeID()); }

intptr_t dtoptFutureTypeGetNumValues(MlirType future) {
  return std::ssize(cast<FutureType>(unwrap(future)).getValueTypes());
}

MlirType dtoptFutureTypeGetValue(MlirType future, intptr_t index) {
  return wrap(cast<FutureType>(unwrap(future)).getValueTypes()[index]);
}
