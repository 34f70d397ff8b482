// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Builds the routines that a class of similar buckets shares.

#ifndef DTOPT_LIB_SCHEDULING_ROUTINES_H
#define DTOPT_LIB_SCHEDULING_ROUTINES_H

#include "Builders.h"
#include "dtopt/Analysis/Plan.h"
#include "dtopt/Analysis/Scratch.h"

#include <map>

namespace dtopt::sched {

/// A step counter has these, and then the rule's scalars.
enum CounterField : uint8_t { Count, Runs, FirstScalar };

/// How an update on a CPU is joined with the ops around it.
enum class Fusion : uint8_t {
  None,
  /// With the all-gather and the zeroing.
  AllGather,
  /// With the reduce-scatter too.
  Sum
};

/// Buckets that agree in all of this can share their routines.
struct BucketClass {
  static auto keyOf(const Bucket &bucket) {
    return std::tuple(RuleOp(bucket.cohort->rule->definition).getOperation(),
                      bucket.storage.key(), bucket.cohort->color->isReduced,
                      bucket.cohort->color->isHosted,
                      bucket.cohort->color->hasHostGradients, bucket.shardSize,
                      bucket.syncSize);
  }

  bool sums() const {
    return !like.cohort->color->isReduced && like.syncSize > 1;
  }
  int64_t coOwners() const { return like.syncSize / like.shardSize; }
  bool hasHostGradients() const { return like.cohort->color->hasHostGradients; }
  /// How a kernel finds a part's parameters, and its gradients.
  Access paramAccess() const {
    return like.cohort->color->isHosted ? Access::HostParam : Access::Bucket;
  }
  Access gradientAccess() const {
    return hasHostGradients() ? Access::HostGradient : Access::Bucket;
  }
  /// "adamw.update.bf16"
  std::string name(const llvm::Twine &what) const;

  const Plan &plan;
  /// The first of them.
  const Bucket &like;
  const RuleStages &stages;
  /// Whether a node's ranks may map each other's buffers.
  bool sharesMemory;
};

/// The layers that have one plan.
struct Layout {
  MatrixPlan plan;
  LayoutOp op;
};

/// Each is built when it is first asked for.
class Routines {
public:
  Routines(Library &library, BucketClass buckets)
      : library(library), buckets(buckets) {}

  // BucketRoutines.cpp
  mlir::func::FuncOp sync(Fusion fusion);
  mlir::func::FuncOp syncEarly();
  mlir::func::FuncOp gatherParams(Fusion fusion);
  mlir::func::FuncOp zero();
  mlir::func::FuncOp scale();
  mlir::func::FuncOp addSquares(int64_t owners);
  mlir::func::FuncOp reloadMaster();
  mlir::func::FuncOp warmUp(llvm::ArrayRef<const Layout *> layouts);

  // UpdateRoutines.cpp
  mlir::func::FuncOp update(llvm::ArrayRef<const Layout *> layouts,
                            Fusion fusion, bool hasCondition);

private:
  using Build = llvm::function_ref<void(RoutineBuilder &)>;

  /// `variant` tells it from others of its name.
  mlir::func::FuncOp get(const llvm::Twine &name, llvm::StringRef range,
                         llvm::ArrayRef<int64_t> variant,
                         mlir::TypeRange arguments, Build build);
  static llvm::SmallVector<int64_t>
  variantOf(llvm::ArrayRef<const Layout *> layouts);
  mlir::func::FuncOp sum();
  mlir::func::FuncOp gatherBuffer();
  mlir::func::FuncOp gatherInPieces();
  mlir::Value sendsPieces(RoutineBuilder &builder) const;
  mlir::Value isFused(RoutineBuilder &builder, Fusion fusion) const;
  mlir::Value reduceScatter(RoutineBuilder &builder,
                            mlir::Value segments) const;
  mlir::Value allGather(RoutineBuilder &builder, mlir::Value segments) const;

  mlir::func::FuncOp countStep(mlir::TypeRange arguments);
  mlir::func::FuncOp updateShard();
  mlir::func::FuncOp updateLayers(const Layout &layout);
  mlir::func::FuncOp updateInNode(Fusion fusion);
  mlir::func::FuncOp updateInPieces();
  void launchFused(RoutineBuilder &builder, Fusion fusion, mlir::Value first,
                   mlir::Value count) const;

  Library &library;
  BucketClass buckets;
  std::map<std::pair<std::string, std::vector<int64_t>>, mlir::func::FuncOp>
      built;
};

/// The routine that ends a norm.
mlir::func::FuncOp buildNorm(Library &library, const Plan &plan);

/// A loop over the layout's batches for each class of its blocks.
void buildLayerUpdate(RoutineBuilder &builder, const BucketClass &buckets,
                      const Layout &layout);

/// What synced gradients are multiplied by as they are read, as an f64.
mlir::Value buildFactor(KernelBuilder &kernel);

} // namespace dtopt::sched

#endif // DTOPT_LIB_SCHEDULING_ROUTINES_H
