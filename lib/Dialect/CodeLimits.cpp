// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Limits on the code around dtopt's ops. Passes, ours and upstream's, recurse
// over regions, calls and dimensions, and multiply extents.

#include "ModuleChecks.h"
#include "Verification.h"
#include "dtopt/Support/Limits.h"
#include "mlir/Analysis/CallGraph.h"
#include "mlir/Interfaces/CallInterfaces.h"
#include "llvm/ADT/SCCIterator.h"

using namespace mlir;

namespace dtopt {
namespace {

class CodeChecker {
public:
  LogicalResult run(ModuleOp module) {
    return success(succeeded(measure(module, 0)) &&
                   (!hasCalls || succeeded(checkCalls(module))));
  }

private:
  static InFlightDiagnostic reportNesting(Operation *op) {
    return error(op, DiagId::TooLarge)
           << "regions and calls nest more than " << kMaxNesting << " deep";
  }

  LogicalResult checkTypes(Operation *op, TypeRange types) {
    for (Type type : types)
      if (auto shaped = dyn_cast<ShapedType>(type);
          shaped && shaped.hasRank() && checked.insert(type).second &&
          failed(verifyShapeLimits(op, shaped)))
        return failure();
    return success();
  }

  /// Gives how many regions lie inside each other in `op`.
  FailureOr<int64_t> measure(Operation *op, int64_t depth) {
    if (depth > kMaxNesting)
      return reportNesting(op);
    if (failed(checkTypes(op, op->getResultTypes())))
      return failure();
    hasCalls = hasCalls || isa<CallOpInterface>(op);
    int64_t height = 0;
    for (Region &region : op->getRegions())
      for (Block &block : region) {
        if (failed(checkTypes(op, block.getArgumentTypes())))
          return failure();
        for (Operation &inner : block) {
          FailureOr<int64_t> below = measure(&inner, depth + 1);
          if (failed(below))
            return failure();
          height = std::max(height, *below + 1);
        }
      }
    if (height > 0 && isa<CallableOpInterface>(op))
      heights[op] = height;
    return height;
  }

  /// A chain of calls that repeats no function may pass through all that call
  /// each other.
  LogicalResult checkCalls(ModuleOp module) {
    const CallGraph graph(module);
    DenseMap<const CallGraphNode *, int64_t> depths;
    for (auto cycle = llvm::scc_begin(&graph); !cycle.isAtEnd(); ++cycle) {
      int64_t own = 0, below = 0;
      Operation *function = nullptr;
      for (const CallGraphNode *node : *cycle) {
        if (node->isExternal())
          continue;
        function = node->getCallableRegion()->getParentOp();
        own += heights.lookup(function);
        for (const CallGraphNode::Edge &edge : *node)
          below = std::max(below, depths.lookup(edge.getTarget()));
      }
      if (own + below > kMaxNesting)
        return reportNesting(function);
      for (const CallGraphNode *node : *cycle)
        depths[node] = own + below;
    }
    return success();
  }

  DenseSet<Type> checked;
  DenseMap<Operation *, int64_t> heights;
  bool hasCalls = false;
};

} // namespace

LogicalResult verifyCodeLimits(ModuleOp module) {
  return CodeChecker().run(module);
}

} // namespace dtopt
