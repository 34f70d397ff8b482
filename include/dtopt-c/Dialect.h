/* SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception */

/* The dtopt dialect, for hosts of MLIR's C API. In libDtoptCAPI;
 * docs/embedding.md is the guide. Ops are made with mlirOperationCreate. */

#ifndef DTOPT_C_DIALECT_H
#define DTOPT_C_DIALECT_H

#include "mlir-c/IR.h"

#ifdef __cplusplus
extern "C" {
#endif

MLIR_DECLARE_CAPI_DIALECT_REGISTRATION(Dtopt, dtopt);

/* #dtopt.ranks<...>. Each axis is a string attribute, and has a dense i64 array
 * of coordinates. With other attributes the result is null. */
MLIR_CAPI_EXPORTED MlirAttribute
dtoptRanksAttrGet(MlirContext context, intptr_t count,
                  const MlirAttribute *axes, const MlirAttribute *coordinates);
MLIR_CAPI_EXPORTED bool dtoptAttributeIsARanks(MlirAttribute attribute);
MLIR_CAPI_EXPORTED MlirTypeID dtoptRanksAttrGetTypeID(void);
MLIR_CAPI_EXPORTED intptr_t dtoptRanksAttrGetNumAxes(MlirAttribute ranks);
MLIR_CAPI_EXPORTED MlirAttribute dtoptRanksAttrGetAxis(MlirAttribute ranks,
                                                       intptr_t index);
MLIR_CAPI_EXPORTED MlirAttribute
dtoptRanksAttrGetCoordinates(MlirAttribute ranks, intptr_t index);

/* !dtopt.future<...> */
MLIR_CAPI_EXPORTED MlirType dtoptFutureTypeGet(MlirContext context,
                                               intptr_t count,
                                               const MlirType *values);
MLIR_CAPI_EXPORTED bool dtoptTypeIsAFuture(MlirType type);
MLIR_CAPI_EXPORTED MlirTypeID dtoptFutureTypeGetTypeID(void);
MLIR_CAPI_EXPORTED intptr_t dtoptFutureTypeGetNumValues(MlirType future);
MLIR_CAPI_EXPORTED MlirType dtoptFutureTypeGetValue(MlirType future,
                                                    intptr_t index);

#ifdef __cplusplus
}
#endif

#endif /* DTOPT_C_DIALECT_H */
