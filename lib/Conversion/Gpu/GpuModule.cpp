// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Creates the gpu.module and its kernels, with their launch bounds.

#include "GpuModule.h"

#include "dtopt-c/Backend.h"
#include "dtopt/Support/Identifier.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;

namespace dtopt {

void addGpuModule(RuntimeBuilder &builder) {
  builder.clearInsertionPoint();
  builder.addSymbol(gpu::GPUModuleOp::create(builder, kGpuModule));
}

gpu::GPUFuncOp beginGpuKernel(RuntimeBuilder &builder, int64_t index,
                              const Twine &name, TypeRange words) {
  auto module = cast<gpu::GPUModuleOp>(builder.lookUpSymbol(kGpuModule));
  builder.setInsertionPointToEnd(module.getBody());
  auto kernel = gpu::GPUFuncOp::create(
      builder, toIdentifier("dtopt" + Twine(index) + "_" + name),
      builder.getFunctionType(words, {}));
  kernel->setAttr(gpu::GPUDialect::getKernelFuncAttrName(),
                  builder.getUnitAttr());
  kernel.setKnownBlockSizeAttr(
      builder.getDenseI32ArrayAttr({DTOPT_BLOCK_THREADS, 1, 1}));
  // Half of a multiprocessor's threads. Left to itself, ptxas may take more
  // registers than that leaves, or spill some to make room for more blocks.
  kernel->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(),
                  builder.getI32IntegerAttr(4));
  builder.setInsertionPointToStart(&kernel.front());
  builder.setInsertionPoint(gpu::ReturnOp::create(builder));
  return kernel;
}

Value addSharedMemory(RuntimeBuilder &builder, gpu::GPUFuncOp kernel,
                      int64_t count, Type element) {
  auto space =
      builder.getAttr<gpu::AddressSpaceAttr>(gpu::AddressSpace::Workgroup);
  return kernel.addWorkgroupAttribution(
      MemRefType::get({count}, element, AffineMap(), space), builder.getLoc());
}

std::pair<Value, Value> buildThreadRange(RuntimeBuilder &builder) {
  Value threads = arith::ConstantIndexOp::create(builder, DTOPT_BLOCK_THREADS);
  Value before = arith::MulIOp::create(
      builder, gpu::BlockIdOp::create(builder, gpu::Dimension::x), threads);
  return {
      arith::AddIOp::create(
          builder, before, gpu::ThreadIdOp::create(builder, gpu::Dimension::x)),
      arith::MulIOp::create(builder,
                            gpu::GridDimOp::create(builder, gpu::Dimension::x),
                            threads)};
}

} // namespace dtopt
