// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The interface through which the verifier and the audit see a routine's
// collectives.

#ifndef DTOPT_SCHEDULE_INTERFACES_TD
#define DTOPT_SCHEDULE_INTERFACES_TD

include "mlir/IR/OpBase.td"

def Sched_CollectiveOpInterface : OpInterface<"CollectiveOpInterface"> {
  let cppNamespace = "::dtopt::sched";
  let description = [{
    An op that all members of a group start. Its buffers are in flight until its
    future has been waited for.
  }];
  let methods = [
    InterfaceMethod<"The ranks that take part.",
                    "::mlir::TypedValue<::dtopt::sched::GroupType>", "getGroup">
  ];
}

#endif // DTOPT_SCHEDULE_INTERFACES_TD
