// Takes faults across the C interface, in both directions.

#ifndef DTOPT_PYTHON_BINDINGS_FAULTS_H
#define DTOPT_PYTHON_BINDINGS_FAULTS_H

#include "dtopt-c/Types.h"

#include <nanobind/nanobind.h>

#include <exception>
#include <utility>

namespace dtopt::python {

/// What a callback has raised while this thread was in the runtime.
inline thread_local std::exception_ptr raisedInCallback;

/// Runs Python code for the runtime.
template <typename Body>
dtopt_error callBack(const Body &body) noexcept {
  nanobind::gil_scoped_acquire lock;
  try {
    body();
    return nullptr;
  } catch (...) {
    raisedInCallback = std::current_exception();
    return "the host raised an exception";
  }
}

/// Calls the runtime while other threads run. It raises what a callback raised,
/// or else dtopt.Error.
template <typename Function, typename... Args>
void run(Function function, Args... args) {
  dtopt_error error = nullptr;
  {
    nanobind::gil_scoped_release unlock;
    error = function(args...);
  }
  if (std::exception_ptr raised = std::exchange(raisedInCallback, nullptr))
    std::rethrow_exception(raised);
  if (!error)
    return;
  nanobind::object type = nanobind::module_::import_("dtopt").attr("Error");
  // A path in the message may be no UTF-8.
  PyErr_SetObject(type.ptr(),
                  nanobind::steal(PyUnicode_DecodeFSDefault(error)).ptr());
  throw nanobind::python_error();
}

} // namespace dtopt::python

#endif // DTOPT_PYTHON_BINDINGS_FAULTS_H
