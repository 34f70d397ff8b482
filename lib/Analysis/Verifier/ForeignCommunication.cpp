// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The names of other dialects' ops, and of library functions, that communicate.

#include "ForeignCommunication.h"

#include "dtopt/Analysis/Import.h"
#include "dtopt/Dialect/Interfaces.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

using namespace mlir;

namespace dtopt {

static bool isKnownToCommunicate(OperationName op) {
  auto [dialect, name] = op.getStringRef().split('.');
  if (dialect == "mpi")
    return !llvm::is_contained({"comm_rank", "comm_size", "comm_world",
                                "error_class", "finalize", "init",
                                "retval_check"},
                               name);
  // In the other dialects, ops of these names are local.
  if (dialect == "shard" &&
      llvm::is_contained(
          {"broadcast", "gather", "reduce", "scatter", "shift", "update_halo"},
          name))
    return true;
  // Prefixes also cover versions, as in vhlo.send_v1.
  static constexpr StringLiteral kPrefixes[] = {
      "all_gather",  "all_reduce",        "all_to_all",
      "collective_", "cross-replica-sum", "ragged_all_to_all",
      "recv",        "reduce_scatter",    "reshard",
      "send"};
  return llvm::is_contained({"mhlo", "sdy", "shard", "stablehlo", "vhlo"},
                            dialect) &&
         llvm::any_of(kPrefixes, [rest = name](StringRef prefix) {
           return rest.starts_with(prefix);
         });
}

static bool isKnownToCommunicate(FunctionOpInterface function) {
  static constexpr StringLiteral kQueries[] = {
      "MPI_Comm_rank", "MPI_Comm_size",    "MPI_Initialized", "MPI_Wtime",
      "ncclCommCount", "ncclCommUserRank", "ncclGetVersion"};
  StringRef name = function.getName();
  return function.isExternal() && !llvm::is_contained(kQueries, name) &&
         (name.starts_with("MPI_") || name.starts_with("nccl") ||
          name.starts_with("bkcl_"));
}

std::vector<Finding> findForeignCommunication(Operation *module) {
  std::vector<Finding> findings;
  auto report = [&](Operation *op, const std::string &name) {
    findings.emplace_back(
        DiagId::Unproven, op->getLoc(),
        name + " communicates, and the verifier cannot match it with its "
               "partners; use dtopt's ops in its place");
  };
  DenseSet<OperationName> seen;
  module->walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (seen.insert(op->getName()).second &&
        isKnownToCommunicate(op->getName()) &&
        !isa<CommunicationOpInterface>(op))
      report(op, op->getName().getStringRef().str());
    if (auto function = dyn_cast<FunctionOpInterface>(op);
        function && isKnownToCommunicate(function) &&
        !SymbolTable::symbolKnownUseEmpty(op, op->getParentOp()))
      report(op, "@" + function.getName().str());
  });
  return findings;
}

bool hasForeignCommunication(ModuleOp module) {
  return !findForeignCommunication(module).empty();
}

} // namespace dtopt
