/* SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception */

/* The pipeline and the code generator, for hosts of MLIR's C API. In
 * libDtoptCAPI; docs/embedding.md is the guide. Faults go to the context's
 * diagnostic handlers. No value here ever changes. */

#ifndef DTOPT_C_COMPILER_H
#define DTOPT_C_COMPILER_H

#include "mlir-c/Pass.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Adds the dtopt dialect, and all that code generation needs of upstream. */
MLIR_CAPI_EXPORTED void dtoptRegisterAllDialects(MlirDialectRegistry registry);
/* Makes dtopt's passes known to mlirParsePassPipeline. */
MLIR_CAPI_EXPORTED void dtoptRegisterAllPasses(void);

typedef enum {
  DtoptTargetCpu = 0,
  DtoptTargetCuda = 1,
  DtoptTargetXpu = 2,
  DtoptTargetXpuLegacy = 3
} DtoptTarget;

typedef enum { DtoptPartitionCost = 0, DtoptPartitionSize = 1 } DtoptPartition;

typedef enum {
  DtoptNewtonSchulzAuto = 0,
  DtoptNewtonSchulzPlain = 1,
  DtoptNewtonSchulzGram = 2
} DtoptNewtonSchulz;

typedef enum {
  DtoptStageVerified = 0,
  DtoptStagePlanned = 1,
  DtoptStageLowered = 2,
  /* Between planned and lowered. */
  DtoptStageScheduled = 3
} DtoptStage;

/* The options of dtopt-pipeline, with its defaults. */
typedef struct {
  void *ptr;
} DtoptOptions;

MLIR_CAPI_EXPORTED DtoptOptions dtoptOptionsCreate(void);
MLIR_CAPI_EXPORTED void dtoptOptionsDestroy(DtoptOptions options);
MLIR_CAPI_EXPORTED void dtoptOptionsSetTarget(DtoptOptions options,
                                              DtoptTarget target);
MLIR_CAPI_EXPORTED void dtoptOptionsSetPartition(DtoptOptions options,
                                                 DtoptPartition partition);
MLIR_CAPI_EXPORTED void dtoptOptionsSetCommBufferMb(DtoptOptions options,
                                                    double megabytes);
MLIR_CAPI_EXPORTED void dtoptOptionsSetAllowUnproven(DtoptOptions options,
                                                     bool isOn);
MLIR_CAPI_EXPORTED void dtoptOptionsSetAllowLaunchOrder(DtoptOptions options,
                                                        bool isOn);
MLIR_CAPI_EXPORTED void dtoptOptionsSetReconcileWireTypes(DtoptOptions options,
                                                          bool isOn);
MLIR_CAPI_EXPORTED void dtoptOptionsSetAudit(DtoptOptions options, bool isOn);
MLIR_CAPI_EXPORTED void dtoptOptionsSetPlanPath(DtoptOptions options,
                                                MlirStringRef path);
MLIR_CAPI_EXPORTED void dtoptOptionsSetUntil(DtoptOptions options,
                                             DtoptStage stage);
MLIR_CAPI_EXPORTED void dtoptOptionsSetNewtonSchulz(DtoptOptions options,
                                                    DtoptNewtonSchulz form);
MLIR_CAPI_EXPORTED void dtoptOptionsSetCutMatrices(DtoptOptions options,
                                                   bool isOn);
MLIR_CAPI_EXPORTED void dtoptOptionsSetMemoryCapMb(DtoptOptions options,
                                                   double megabytes);
MLIR_CAPI_EXPORTED void dtoptOptionsSetSharedMemory(DtoptOptions options,
                                                    bool isOn);
MLIR_CAPI_EXPORTED void dtoptOptionsSetOverlapParams(DtoptOptions options,
                                                     bool isOn);

/* Adds the passes of dtopt-pipeline to a pass manager for modules. */
MLIR_CAPI_EXPORTED void dtoptBuildPipeline(MlirOpPassManager passes,
                                           DtoptOptions options);

/* Compiles a copy of `module` into a shared library for libdtopt_runtime. An
 * empty `processor` stands for dtopt-compile's default. */
MLIR_CAPI_EXPORTED MlirLogicalResult
dtoptCompileToLibrary(MlirModule module, MlirStringRef path,
                      DtoptOptions options, MlirStringRef processor);

#ifdef __cplusplus
}
#endif

#endif /* DTOPT_C_COMPILER_H */
