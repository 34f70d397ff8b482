// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The part of lowering a kernel that all targets share.

#ifndef DTOPT_LIB_CONVERSION_KERNELS_KERNEL_H
#define DTOPT_LIB_CONVERSION_KERNELS_KERNEL_H

#include "Lowering.h"
#include "mlir/IR/IRMapping.h"

namespace dtopt {

/// A launch gives a kernel 64-bit words: the first few of these, and then its
/// arguments. A flat kernel has its parts in place of matrices.
enum KernelWord : uint8_t {
  Parts,
  Matrices,
  Blocks,
  Height,
  Width,
  Tiles,
  TilesPerBlock,
  LocalElements
};
size_t countLeadingWords(sched::Domain domain);

/// Turns a dtsched.kernel into loops over matrices and their tiles. A subclass
/// for each target says how a tile's elements are worked on, and how the loops
/// are spread. The defaults are those of a host function with one thread.
class Kernel {
public:
  Kernel(const Kernel &) = delete;
  Kernel &operator=(const Kernel &) = delete;
  virtual ~Kernel() = default;

  /// Gives its number for the runtime.
  mlir::FailureOr<int64_t> lower();

protected:
  /// What a value may differ between.
  enum class Level : uint8_t { Launch, Matrix, Row, Element };
  enum class Dimension : uint8_t { Columns, Rows, Matrices };
  /// A thread takes every `stride`-th item from `first` on.
  struct Share {
    mlir::Value first, stride;
  };
  struct Place {
    mlir::Value start, pitch;
  };
  struct Rectangle {
    /// Without `rows` it has one, which all threads share.
    mlir::Value rows, columns;
    /// Of a tile, in its part.
    mlir::Value offset, pitch;
    /// By the kernel's argument.
    llvm::MapVector<mlir::Value, Place> places;
  };
  using Values = llvm::SmallVector<mlir::Value, 2>;
  using Addresses = llvm::MapVector<mlir::Value, mlir::Value>;

  Kernel(Lowering &lowering, sched::KernelOp kernel);

  /// Starts the function, sets `number`, and gives the words.
  virtual llvm::SmallVector<mlir::Value> begin(mlir::TypeRange types);
  /// Takes and gives the total so far of each of `matrixTotals`.
  virtual Values emitRectangle(const Rectangle &rectangle, Values totals) = 0;
  virtual Share shareOf(Dimension) { return {i64(0), i64(1)}; }
  /// Builds `body` for just one thread of each block.
  virtual void once(llvm::function_ref<void()> body) { body(); }
  /// The block's threads' values combined, as the thread of `once` sees it.
  virtual mlir::Value combineOverBlock(sched::Combiner, mlir::Value value) {
    return value;
  }
  /// This block's number among those of a matrix, and their count.
  virtual Share blockInMatrix() { return {i64(0), i64(1)}; }
  /// One number in the device's memory.
  virtual mlir::Value loadNumber(mlir::Value address, mlir::Type type);
  virtual void storeNumber(mlir::Value address, mlir::Value value);

  mlir::Value i64(int64_t value) { return builder.i64(value); }
  mlir::Value add(mlir::Value a, mlir::Value b);
  mlir::Value multiply(mlir::Value a, mlir::Value b);
  Values loop(mlir::Value begin, mlir::Value end, mlir::Value step,
              const Values &carried,
              llvm::function_ref<Values(mlir::Value, Values)> body);
  void onlyIf(mlir::Value condition, llvm::function_ref<void()> body);
  /// `element` is an argument of the kernel.
  static mlir::Type typeOf(mlir::Value element);
  static sched::Access accessOf(mlir::Value element);
  mlir::Value advance(mlir::Value element, mlir::Value address,
                      mlir::Value count);
  Addresses addressesInRow(const Rectangle &rectangle, mlir::Value row);

  /// The index in its parameter of the part's first element.
  mlir::Value placeOfPart();
  /// The dtsched.place of the row's first element; null if nothing asks.
  mlir::Value placeOfRow(const Rectangle &rectangle, mlir::Value row);

  /// Builds the ops of a level above that of elements.
  void emitLevel(Level level, const Addresses &addresses);
  Values identitiesOf(llvm::ArrayRef<sched::AccumulateOp> ops);
  mlir::Value combine(sched::Combiner combiner, mlir::Value a, mlir::Value b);
  /// Stores a block's total, or combines it with what is there.
  void finish(sched::AccumulateOp op, mlir::Value total, mlir::Value address,
              bool replaces);

  Lowering &lowering;
  RuntimeBuilder &builder;
  sched::KernelOp kernel;
  int64_t number = DTOPT_NONE;
  bool hasFailed = false;
  /// The values above the level of elements.
  mlir::IRMapping numbers;
  std::array<llvm::SmallVector<mlir::Operation *>, 4> opsByLevel;
  llvm::SmallVector<sched::AccumulateOp> matrixTotals, rowTotals;
  llvm::SmallVector<mlir::Value> words;

private:
  void sortOps();
  void emitOp(mlir::Operation *op, const Addresses &addresses);
  mlir::Value loadWord(mlir::Value table, mlir::Value record, size_t size,
                       size_t offset);
  mlir::Value fieldOfPart(size_t offset);
  mlir::Value startInPart(mlir::Value element);
  void emitFlat();
  mlir::Value startInMatrix(mlir::Value element, mlir::Value matrix,
                            mlir::Value block);
  Rectangle describeTile(const Addresses &starts, mlir::Value tile);
  void emitMatrix(mlir::Value matrix);

  /// The number of the part at hand, which may be a layer.
  mlir::Value part;
};

std::unique_ptr<Kernel> createCpuKernel(Lowering &lowering, sched::KernelOp op);
std::unique_ptr<Kernel> createGpuKernel(Lowering &lowering, sched::KernelOp op);
std::unique_ptr<Kernel> createXpuKernel(Lowering &lowering, sched::KernelOp op);

/// The kernel of dtsched.mirror. Its words are the matrices, their count, their
/// side and the rows of a strip, and it takes a block for each square tile.
int64_t buildMirrorKernel(Lowering &lowering, mlir::Type element);
constexpr int64_t kMirrorTile = 32;

} // namespace dtopt

#endif // DTOPT_LIB_CONVERSION_KERNELS_KERNEL_H
