// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The TableGen root for the dtopt dialect's ops.

#ifndef DTOPT_OPS_TD
#define DTOPT_OPS_TD

include "dtopt/Dialect/Attributes.td"
include "dtopt/Dialect/Interfaces.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"

defvar Dtopt_UsesSymbols = DeclareOpInterfaceMethods<SymbolUserOpInterface>;

// A declaration is always public, so symbol DCE keeps it.
class Dtopt_DeclarationOp<string mnemonic, list<Trait> traits = []>
    : Dtopt_Op<mnemonic, traits # [Symbol]> {
  let hasVerifier = 1;
}

include "dtopt/Dialect/DeclarationOps.td"
include "dtopt/Dialect/UpdateRuleOps.td"
include "dtopt/Dialect/RuleOps.td"
include "dtopt/Dialect/CommunicationOps.td"
include "dtopt/Dialect/StepOps.td"
include "dtopt/Dialect/PlanOps.td"

#endif // DTOPT_OPS_TD
