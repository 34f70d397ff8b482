// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Loops over all of an optimizer's tensors, of which there may be thousands.

#ifndef DTOPT_PYTHON_BINDINGS_SCANS_H
#define DTOPT_PYTHON_BINDINGS_SCANS_H

#include <nanobind/nanobind.h>

namespace dtopt::python {

void bindScans(nanobind::module_ &module);

} // namespace dtopt::python

#endif // DTOPT_PYTHON_BINDINGS_SCANS_H
