// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Passes exceptions across the C interface, in both directions.

#ifndef DTOPT_PYTHON_BINDINGS_FAULTS_H
#define DTOPT_PYTHON_BINDINGS_FAULTS_H

#include "dtopt-c/Types.h"

#include <nanobind/nanobind.h>

#include <exception>

namespace dtopt::python {

/// How what a callback raises comes out of the runtime.
enum class Passing : uint8_t {
  AsItIs,
  /// An Exception becomes the cause of a dtopt.Error, which says where it was.
  AsCause
};

/// Keeps the exception that is being handled, and describes it.
dtopt_error keepRaised(Passing passing) noexcept;
/// Raises what a callback has raised, or else dtopt.Error if there is an error.
void raiseAny(dtopt_error error);

/// Runs Python code for the runtime.
template <typename Body>
dtopt_error callBack(const Body &body,
                     Passing passing = Passing::AsItIs) noexcept {
  nanobind::gil_scoped_acquire lock;
  try {
    body();
    return nullptr;
  } catch (...) {
    return keepRaised(passing);
  }
}

/// Calls the runtime while other threads run.
template <typename Function, typename... Args>
void run(Function function, Args... args) {
  dtopt_error error = nullptr;
  {
    nanobind::gil_scoped_release unlock;
    error = function(args...);
  }
  raiseAny(error);
}

} // namespace dtopt::python

#endif // DTOPT_PYTHON_BINDINGS_FAULTS_H
