// How the interpreter gives up.

#ifndef DTOPT_TEST_STANDINS_PTX_FAULT_H
#define DTOPT_TEST_STANDINS_PTX_FAULT_H

#include <stdexcept>
#include <string>

namespace dtopt::ptx {

/// The parser and the scheduler catch this and add where it happened.
[[noreturn]] inline void fail(const std::string &message) {
  throw std::runtime_error(message);
}

inline std::string quoted(std::string_view text) {
  return std::string("'").append(text).append("'");
}

} // namespace dtopt::ptx

#endif // DTOPT_TEST_STANDINS_PTX_FAULT_H
