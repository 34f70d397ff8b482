#ifndef DTOPT_LIB_CONVERSION_KERNELS_KERNEL_H
#define DTOPT_LIB_CONVERSION_KERNELS_KERNEL_H

#include "Lowering.h"

#define DTOPT_FIELD(name) offsetof(dtopt_kernel_arguments, name)

namespace dtopt {

/// One of the step's kernels under construction. What it computes is written
/// once against this class, and a subclass for each target says how the work is
/// spread. The defaults are those of a host function with one thread.
class Kernel {
public:
  /// One of the arrays that a kernel's parts lie in.
  struct Array {
    size_t index;
  };
  using Body = llvm::function_ref<mlir::Value()>;

  static std::unique_ptr<Kernel> create(Lowering &lowering,
                                        const llvm::Twine &name);
  Kernel(const Kernel &) = delete;
  Kernel &operator=(const Kernel &) = delete;
  virtual ~Kernel() = default;

  /// Its number, for the runtime.
  int64_t getIndex() const { return index; }

  /// A field of its dtopt_kernel_arguments.
  virtual mlir::Value argument(size_t field, mlir::Type type);
  mlir::Value pointer(size_t field) {
    return argument(field, builder.pointerType());
  }
  /// The array that the field points to. `skipped` elements come before it.
  Array array(size_t field, mlir::Type element, mlir::Value skipped = {});

  /// Builds `body` for just one thread of each block.
  virtual void once(llvm::function_ref<void()> body) { body(); }
  void onlyIf(mlir::Value condition, llvm::function_ref<void()> body);
  void forEachSet(llvm::function_ref<void(mlir::Value set)> body);
  /// Builds `body` for each element of the set's parts.
  void forEachElement(mlir::Value set, llvm::function_ref<void()> body);
  /// Adds the squares of `factor` times the set's elements to its partial sums.
  void addSquares(mlir::Value set, Array from, mlir::Value factor);
  /// Moves the set's partial sums to its total.
  void addUp(mlir::Value set);

  // Within the body for an element.
  virtual mlir::Value splat(mlir::Value value) { return value; }
  virtual mlir::Value load(Array from, mlir::Type as) = 0;
  virtual void store(mlir::Value value, Array to) = 0;
  // Neighbours share arrays of the same form. Only a CPU has any.
  /// Adds the elements of `from` and of the neighbours, and zeroes theirs.
  virtual mlir::Value takeFromNeighbours(Array from, mlir::Type as) {
    return load(from, as);
  }
  virtual void storeAtNeighbours(mlir::Value value, Array to) {}
  /// Updates `weights` and `states` by a routine of the target's own, if it has
  /// one for the rule.
  virtual bool updateByRoutine(const Bucket &bucket, mlir::Value gradient,
                               Array weights, llvm::ArrayRef<Array> states) {
    return false;
  }

  RuntimeBuilder &builder;

protected:
  enum class Dimension : uint8_t { Elements, Parts, Sets };
  /// A thread takes every `stride`-th item from `first` on.
  struct Share {
    mlir::Value first, stride;
  };
  struct ArrayInfo {
    mlir::Value base;
    /// The field of a dtopt_part that has its offset.
    size_t offsetField;
    mlir::Type element;
    /// For the part at hand.
    mlir::Value offset, start;
  };

  explicit Kernel(RuntimeBuilder &builder) : builder(builder) {}
  void beginHostFunction(Lowering &lowering, const llvm::Twine &name);

  virtual Share shareOf(Dimension dimension);
  /// The share of a thread within its block.
  virtual Share shareInBlock() { return shareOf(Dimension::Elements); }
  /// Which of a set's partial sums is this block's.
  virtual mlir::Value blockNumber() { return constant(0); }
  /// The sum of the block's threads' values, as the thread of `once` sees it.
  virtual mlir::Value sumOverBlock(mlir::Value value) { return value; }

  /// Builds `body` for the `count` elements of the part at hand, and adds what
  /// it gives to `sum` unless that is null.
  virtual mlir::Value onElements(mlir::Value count, mlir::Value sum,
                                 Body body) = 0;
  /// Within such a body, the term of a sum of squares.
  virtual mlir::Value square(Array from, mlir::Value factor) = 0;

  mlir::Value constant(int64_t value);
  /// `body` takes the counter and the sum so far, and gives the new sum.
  mlir::Value
  loop(mlir::Value begin, mlir::Value end, mlir::Value step, mlir::Value sum,
       llvm::function_ref<mlir::Value(mlir::Value, mlir::Value)> body);
  /// The address of element `index` after `pointer`.
  mlir::Value at(mlir::Value pointer, mlir::Type element, mlir::Value index);

  int64_t index = DTOPT_NONE;
  std::vector<ArrayInfo> arrays;
  mlir::Value hostArguments;

private:
  mlir::Value onParts(mlir::Value set, mlir::Value sum, Body body);
  mlir::Value partialSum(mlir::Value set, mlir::Value number);
};

std::unique_ptr<Kernel> createCpuKernel(Lowering &lowering,
                                        const llvm::Twine &name);
std::unique_ptr<Kernel> createGpuKernel(Lowering &lowering,
                                        const llvm::Twine &name);
std::unique_ptr<Kernel> createXpuKernel(Lowering &lowering,
                                        const llvm::Twine &name);

} // namespace dtopt

#endif // DTOPT_LIB_CONVERSION_KERNELS_KERNEL_H
