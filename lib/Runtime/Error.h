// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The runtime's error handling: a fault is an exception, and becomes a
// dtopt_error at the C boundary.

#ifndef DTOPT_LIB_RUNTIME_ERROR_H
#define DTOPT_LIB_RUNTIME_ERROR_H

#include "dtopt-c/Types.h"

#include <sstream>
#include <stdexcept>

namespace dtopt::runtime {

template <typename... Parts>
[[noreturn]] void fail(const Parts &...parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw std::runtime_error(message.str());
}

inline void check(dtopt_error error) {
  if (error)
    fail(error);
}

template <typename Body>
dtopt_error guarded(const Body &body) noexcept {
  thread_local std::string message;
  try {
    body();
    return nullptr;
  } catch (const std::bad_alloc &) {
    return "out of memory";
  } catch (const std::exception &fault) {
    message = fault.what();
    return message.c_str();
  }
}

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_ERROR_H
