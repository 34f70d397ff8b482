// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The generated parts of the dialect.

#include "dtopt/Schedule/Ops.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

#include "dtopt/Schedule/Dialect.cpp.inc"
#include "dtopt/Schedule/Enums.cpp.inc"
#include "dtopt/Schedule/Interfaces.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "dtopt/Schedule/Types.cpp.inc"
#define GET_OP_CLASSES
#include "dtopt/Schedule/Ops.cpp.inc"

void dtopt::sched::DtschedDialect::initialize() {
  addTypes<
#define GET_TYPEDEF_LIST
#include "dtopt/Schedule/Types.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "dtopt/Schedule/Ops.cpp.inc"
      >();
}
