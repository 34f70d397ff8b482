// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Copies what lies below the strips of a symmetric GEMM to its place above
// them. A tile passes through shared memory, so that reads and writes both go
// along rows.

#include "Gpu/GpuModule.h"
#include "Kernel.h"

#include "dtopt-c/Backend.h"
#include "dtopt/Dialect/Diagnostics.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace dtopt {

int64_t buildMirrorKernel(Lowering &lowering, Type element) {
  RuntimeBuilder &b = lowering.builder;
  OpBuilder::InsertionGuard guard(b);
  Type word = b.getI64Type();
  int64_t number = lowering.gpuKernelCount++;
  gpu::GPUFuncOp function =
      beginGpuKernel(b, number, "mirror." + printToString(element),
                     {b.pointerType(), word, word, word});
  auto argument = [&](unsigned position) -> Value {
    return arith::IndexCastOp::create(b, b.getIndexType(),
                                      function.getArgument(position));
  };
  auto index = [&](int64_t value) -> Value {
    return arith::ConstantIndexOp::create(b, value);
  };
  auto at = [&](Value row, Value pitch, Value column) -> Value {
    return arith::AddIOp::create(b, arith::MulIOp::create(b, row, pitch),
                                 column);
  };
  auto enterIfLess = [&](Value left, Value right) {
    Value isLess =
        arith::CmpIOp::create(b, arith::CmpIPredicate::ult, left, right);
    b.setInsertionPointToStart(
        scf::IfOp::create(b, isLess, /*withElseRegion=*/false).thenBlock());
  };
  auto enterLoop = [&](Value first, Value end, Value step) {
    auto loop = scf::ForOp::create(b, first, end, step);
    b.setInsertionPointToStart(loop.getBody());
    return loop.getInductionVar();
  };

  // Its rows have one element more, against bank conflicts.
  Value tile =
      addSharedMemory(b, function, kMirrorTile * (kMirrorTile + 1), element);
  Value count = argument(1), side = argument(2), strip = argument(3);
  Value size = index(kMirrorTile), pitch = index(kMirrorTile + 1);
  Value thread = gpu::ThreadIdOp::create(b, gpu::Dimension::x);
  Value x = arith::RemUIOp::create(b, thread, size);
  Value firstY = arith::DivUIOp::create(b, thread, size);
  auto tilesAlong = [&](gpu::Dimension along, Value end) {
    Value first = gpu::BlockIdOp::create(b, along);
    return enterLoop(first, end, gpu::GridDimOp::create(b, along));
  };
  Value matrix = tilesAlong(gpu::Dimension::z, count);
  Value top = arith::MulIOp::create(
      b,
      tilesAlong(gpu::Dimension::y, arith::CeilDivUIOp::create(b, side, size)),
      size);
  Value left = arith::MulIOp::create(
      b, gpu::BlockIdOp::create(b, gpu::Dimension::x), size);
  Value leftStrip = arith::DivUIOp::create(b, left, strip);
  enterIfLess(leftStrip, arith::DivUIOp::create(b, top, strip));

  for (bool writes : {false, true}) {
    {
      OpBuilder::InsertionGuard inLoop(b);
      Value y =
          enterLoop(firstY, size, index(DTOPT_BLOCK_THREADS / kMirrorTile));
      Value row = arith::AddIOp::create(b, writes ? left : top, y);
      Value column = arith::AddIOp::create(b, writes ? top : left, x);
      enterIfLess(writes ? column : row, side);
      Value address =
          b.advance(function.getArgument(0), element,
                    arith::IndexCastOp::create(
                        b, word, at(at(matrix, side, row), side, column)));
      if (writes)
        b.storeField(address, 0,
                     memref::LoadOp::create(b, tile, at(x, pitch, y)));
      else
        memref::StoreOp::create(b, b.loadField(address, 0, element), tile,
                                at(y, pitch, x));
    }
    gpu::BarrierOp::create(b);
  }
  return number;
}

} // namespace dtopt
