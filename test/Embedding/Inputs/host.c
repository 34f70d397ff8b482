/* Uses all of the compiler's C API. */

#include "dtopt-c/Compiler.h"
#include "dtopt-c/Dialect.h"
#include "mlir-c/BuiltinAttributes.h"
#include "mlir-c/BuiltinTypes.h"
#include "mlir-c/Diagnostics.h"

#include <assert.h>
#include <stdio.h>

#define TEXT(literal) mlirStringRefCreateFromCString(literal)

static const char kStep[] =
    "dtopt.mesh [dp = 2]\n"
    "dtopt.muon @muon\n"
    "dtopt.param @w : tensor<8x8xf32> {optimizer = @muon}\n"
    "func.func @f(%lr: f32 {dtopt.uniform = \"lr\"})\n"
    "    attributes {dtopt.ranks = #dtopt.ranks<>} {\n"
    "  dtopt.sync_grads\n"
    "  dtopt.step @muon lr %lr : f32\n"
    "  return\n"
    "}";

static void print(MlirStringRef text, void *unused) {
  fwrite(text.data, 1, text.length, stdout);
}

static MlirLogicalResult report(MlirDiagnostic diagnostic, void *unused) {
  mlirDiagnosticPrint(diagnostic, print, NULL);
  puts("");
  return mlirLogicalResultSuccess();
}

/* CHECK: #dtopt.ranks<pp = [0, 3]> !dtopt.future<f32>
 */
static void makeAttributesAndTypes(MlirContext context) {
  MlirAttribute axis = mlirStringAttrGet(context, TEXT("pp"));
  MlirAttribute places = mlirDenseI64ArrayGet(context, 2, (int64_t[]){0, 3});
  MlirAttribute ranks = dtoptRanksAttrGet(context, 1, &axis, &places);
  assert(dtoptAttributeIsARanks(ranks) && !dtoptAttributeIsARanks(axis));
  assert(mlirTypeIDEqual(mlirAttributeGetTypeID(ranks),
                         dtoptRanksAttrGetTypeID()));
  assert(dtoptRanksAttrGetNumAxes(ranks) == 1);
  assert(mlirAttributeEqual(dtoptRanksAttrGetAxis(ranks, 0), axis));
  assert(mlirAttributeEqual(dtoptRanksAttrGetCoordinates(ranks, 0), places));
  assert(mlirAttributeIsNull(dtoptRanksAttrGet(context, 1, &places, &axis)));
  mlirAttributePrint(ranks, print, NULL);

  MlirType value = mlirF32TypeGet(context);
  MlirType future = dtoptFutureTypeGet(context, 1, &value);
  assert(dtoptTypeIsAFuture(future) && !dtoptTypeIsAFuture(value));
  assert(
      mlirTypeIDEqual(mlirTypeGetTypeID(future), dtoptFutureTypeGetTypeID()));
  assert(dtoptFutureTypeGetNumValues(future) == 1);
  assert(mlirTypeEqual(dtoptFutureTypeGetValue(future, 0), value));
  printf(" ");
  mlirTypePrint(future, print, NULL);
  puts("");
}

/* CHECK-NEXT: dtopt-reconcile-wire-types
 * CHECK-SAME: allow-launch-order=true allow-unproven=true
 * CHECK-SAME: target=xpu-legacy
 * CHECK-SAME: cut-matrices=false memory-cap-mb=100 newton-schulz=gram
 * CHECK-SAME: partition=size
 * CHECK-SAME: comm-buffer-mb=0.5
 * CHECK-SAME: shared-memory=false
 * CHECK-NOT: audit
 * CHECK-SAME: dtopt-report-plan{path=plan.json},dtopt-verify-comm
 * CHECK-NEXT: dtopt.bucket
 */
static void plan(MlirContext context) {
  DtoptOptions options = dtoptOptionsCreate();
  dtoptOptionsSetTarget(options, DtoptTargetXpuLegacy);
  dtoptOptionsSetPartition(options, DtoptPartitionSize);
  dtoptOptionsSetCommBufferMb(options, 0.5);
  dtoptOptionsSetAllowUnproven(options, true);
  dtoptOptionsSetAllowLaunchOrder(options, true);
  dtoptOptionsSetReconcileWireTypes(options, true);
  dtoptOptionsSetAudit(options, false);
  dtoptOptionsSetPlanPath(options, TEXT("plan.json"));
  dtoptOptionsSetUntil(options, DtoptStagePlanned);
  dtoptOptionsSetNewtonSchulz(options, DtoptNewtonSchulzGram);
  dtoptOptionsSetCutMatrices(options, false);
  dtoptOptionsSetMemoryCapMb(options, 100);
  dtoptOptionsSetSharedMemory(options, false);
  MlirPassManager manager = mlirPassManagerCreate(context);
  MlirOpPassManager passes = mlirPassManagerGetAsOpPassManager(manager);
  dtoptBuildPipeline(passes, options);
  dtoptOptionsDestroy(options);
  assert(mlirLogicalResultIsSuccess(mlirOpPassManagerAddPipeline(
      passes, TEXT("dtopt-verify-comm"), print, NULL)));
  mlirPrintPassPipeline(passes, print, NULL);
  puts("");

  MlirModule module = mlirModuleCreateParse(context, TEXT(kStep));
  assert(mlirLogicalResultIsSuccess(
      mlirPassManagerRunOnOp(manager, mlirModuleGetOperation(module))));
  for (MlirOperation op = mlirBlockGetFirstOperation(mlirModuleGetBody(module));
       !mlirOperationIsNull(op); op = mlirOperationGetNextInBlock(op))
    print(mlirIdentifierStr(mlirOperationGetName(op)), NULL);
  puts("");
  mlirModuleDestroy(module);
  mlirPassManagerDestroy(manager);
}

static bool compiles(MlirModule module, const char *path,
                     DtoptOptions options) {
  return mlirLogicalResultIsSuccess(
      dtoptCompileToLibrary(module, TEXT(path), options, TEXT("")));
}

/* CHECK-NEXT: [bad-option] cannot write the library
 * CHECK-NEXT: [pass-order] there is no step to link
 * CHECK-NEXT: [bad-option] there is no target '7'
 * CHECK-NEXT: [pass-order] earlier passes have made this module for target=cuda
 */
static void compile(MlirContext context) {
  DtoptOptions options = dtoptOptionsCreate();
  MlirModule module = mlirModuleCreateParse(context, TEXT(kStep));
  MlirModule empty = mlirModuleCreateEmpty(mlirLocationUnknownGet(context));
  assert(compiles(module, "step.so", options));
  assert(!compiles(module, "absent/step.so", options));
  assert(!compiles(empty, "step.so", options));
  dtoptOptionsSetTarget(options, (DtoptTarget)7);
  assert(!compiles(module, "step.so", options));
  dtoptOptionsSetTarget(options, DtoptTargetCpu);
  mlirOperationSetAttributeByName(mlirModuleGetOperation(module),
                                  TEXT("dtopt.target"),
                                  mlirStringAttrGet(context, TEXT("cuda")));
  assert(!compiles(module, "step.so", options));
  mlirModuleDestroy(empty);
  mlirModuleDestroy(module);
  dtoptOptionsDestroy(options);
}

/* Code generation adds what it needs to a context that has only the dialect. */
static void compileWithTheDialectAlone(MlirContext context) {
  DtoptOptions options = dtoptOptionsCreate();
  MlirModule module = mlirModuleCreateParse(
      context, TEXT("dtopt.mesh [dp = 2] dtopt.param @w : tensor<8xf32>"));
  assert(compiles(module, "frozen.so", options));
  mlirModuleDestroy(module);
  dtoptOptionsDestroy(options);
}

int main(void) {
  MlirContext context = mlirContextCreate();
  mlirContextAttachDiagnosticHandler(context, report, NULL, NULL);
  MlirDialectHandle handle = mlirGetDialectHandle__dtopt__();
  assert(
      mlirStringRefEqual(mlirDialectHandleGetNamespace(handle), TEXT("dtopt")));
  mlirDialectHandleRegisterDialect(handle, context);
  makeAttributesAndTypes(context);
  compileWithTheDialectAlone(context);

  MlirDialectRegistry registry = mlirDialectRegistryCreate();
  dtoptRegisterAllDialects(registry);
  mlirContextAppendDialectRegistry(context, registry);
  mlirDialectRegistryDestroy(registry);
  assert(!mlirTypeIsNull(mlirTypeParseGet(context, TEXT("!dtsched.bucket"))));
  dtoptRegisterAllPasses();
  dtoptRegisterAllPasses();
  plan(context);
  compile(context);
  mlirContextDestroy(context);
  return 0;
}
