// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Keeps a callback's exception until the runtime returns, and raises it then.

#include "Faults.h"

#include <string>
#include <utility>

namespace nb = nanobind;

namespace dtopt::python {

/// What a callback has raised while this thread was in the runtime.
static thread_local struct Raised {
  std::exception_ptr exception;
  bool isCause = false;
  std::string description;
} raised;

dtopt_error keepRaised(Passing passing) noexcept {
  raised = {std::current_exception()};
  try {
    throw;
  } catch (const nb::python_error &error) {
    raised.isCause =
        passing == Passing::AsCause && error.matches(PyExc_Exception);
    nb::object text = nb::steal(PyObject_Str(error.value().ptr()));
    const char *bytes =
        text ? PyUnicode_AsUTF8AndSize(text.ptr(), nullptr) : nullptr;
    PyErr_Clear();
    raised.description = nb::type_name(error.type()).c_str();
    if (bytes && *bytes != '\0')
      raised.description += std::string(": ") + bytes;
    return raised.description.c_str();
  } catch (...) {
    return "the host raised an exception";
  }
}

void raiseAny(dtopt_error error) {
  // A path in the message may be no UTF-8.
  nb::object message =
      error ? nb::steal(PyUnicode_DecodeFSDefault(error)) : nb::object();
  Raised before = std::exchange(raised, {});
  if (before.exception && !(before.isCause && error))
    std::rethrow_exception(before.exception);
  if (!error)
    return;
  nb::object type = nb::module_::import_("dtopt").attr("Error");
  try {
    if (before.exception)
      std::rethrow_exception(before.exception);
  } catch (nb::python_error &cause) {
    nb::raise_from(cause, type, "%U", message.ptr());
  }
  PyErr_SetObject(type.ptr(), message.ptr());
  throw nb::python_error();
}

} // namespace dtopt::python
