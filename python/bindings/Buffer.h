// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Tensors that pass between a job and a framework without a copy.

#ifndef DTOPT_PYTHON_BINDINGS_BUFFER_H
#define DTOPT_PYTHON_BINDINGS_BUFFER_H

#include "dtopt-c/Runtime.h"

#include <nanobind/nanobind.h>

#include <string>
#include <vector>

namespace dtopt::python {

namespace nb = nanobind;

/// DLPack's device type and number.
struct Place {
  int type = 1, ordinal = 0;

  bool isHost() const { return type == 1; }
};

/// Dense memory that any framework can view through DLPack.
struct Buffer {
  void *data;
  dtopt_dtype type;
  std::vector<size_t> shape;
  Place place;
  /// What keeps the memory alive.
  nb::object owner;
};

std::vector<size_t> shapeOf(const dtopt_tensor_type &tensor);
/// Views `value`, which must be dense and of just this type, shape and place.
/// `what` names it in the error.
Buffer view(nb::handle value, const dtopt_tensor_type &expected, Place place,
            const std::string &what);

void bindBuffer(nb::module_ &module);

} // namespace dtopt::python

#endif // DTOPT_PYTHON_BINDINGS_BUFFER_H
