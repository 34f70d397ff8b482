// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Translates an update rule into kernel bodies.

#ifndef DTOPT_LIB_SCHEDULING_RULEEVALUATOR_H
#define DTOPT_LIB_SCHEDULING_RULEEVALUATOR_H

#include "LayerMemory.h"
#include "StorageFormats.h"

namespace dtopt::sched {

/// Builds one of a rule's loops as the body of a kernel. The rule has the
/// arithmetic; the factors, the types and the master copy are added here.
class RuleEvaluator {
public:
  /// What a fused update does besides.
  struct Fused {
    bool takesGradients, clearsGradients, gathersParams;
  };

  /// `memory` is null for flat shards.
  RuleEvaluator(KernelBuilder &kernel, const BucketClass &buckets,
                mlir::Value counter, LayerMemory *memory = nullptr,
                unsigned stage = 0)
      : kernel(kernel), buckets(buckets), stages(buckets.stages),
        type(buckets.like.computeType), counter(counter), memory(memory),
        stage(stage) {}

  /// `targets` has the buffer for each of the loop's aggregates.
  void buildLoop(const RuleStages::Loop &loop,
                 llvm::ArrayRef<mlir::Value> targets);
  /// For an elementwise rule.
  void buildOnlyLoop(Fused how = {});

private:
  /// The element that the kernel is at, of the value or of its transpose.
  mlir::Value get(mlir::Value value, bool isTransposed);
  mlir::Value getAsStored(mlir::Value value);
  mlir::Value evaluate(mlir::Value value, bool isTransposed);
  mlir::Value evaluateState(StateOp op, bool isTransposed);
  mlir::Value evaluateAggregate(AggregateOp op, Access access);
  void evaluateMap(MapOp map, bool isTransposed);
  mlir::Value extent(Extent which);
  mlir::Value loadWeight();
  mlir::Value loadGradient();
  Place placeOfState(unsigned index, Access access);
  /// To bf16. The weight has draw 0, and the states the next ones.
  mlir::Value roundStochastically(mlir::Value value, unsigned draw);
  void storeWeight(mlir::Value weight);
  /// Once in a kernel, so that it is one argument.
  mlir::Value buffer(BufferKind kind, mlir::Type element,
                     std::optional<int64_t> number = std::nullopt);

  KernelBuilder &kernel;
  const BucketClass &buckets;
  const RuleStages &stages;
  mlir::FloatType type;
  mlir::Value counter;
  LayerMemory *memory;
  unsigned stage;
  Fused fused = {};
  std::optional<StochasticRounding> rounding;
  llvm::DenseMap<std::pair<mlir::Value, unsigned>, mlir::Value> known;
  std::map<std::pair<BufferKind, std::optional<int64_t>>, mlir::Value> buffers;
};

Combiner combinerFor(Aggregate kind);
/// Where the results of an aggregate go.
Access accessFor(const Accumulation &how);

} // namespace dtopt::sched

#endif // DTOPT_LIB_SCHEDULING_RULEEVALUATOR_H
