// What all entry points share: one lock, the log, injected faults and
// violations.

#ifndef DTOPT_TEST_STANDINS_MACHINE_CALL_H
#define DTOPT_TEST_STANDINS_MACHINE_CALL_H

#include <chrono>
#include <concepts>
#include <mutex>
#include <sstream>
#include <string>
#include <string_view>

namespace dtopt::standin {

template <typename... Parts>
std::string text(const Parts &...parts) {
  std::ostringstream stream;
  (stream << ... << parts);
  return stream.str();
}

[[noreturn]] void reportViolation(const std::string &what);

template <typename... Parts>
[[noreturn]] void fail(const Parts &...parts) {
  reportViolation(text(parts...));
}

std::string setting(const char *variable);
double setting(const char *variable, double fallback);

/// This library's one `T`. Libraries that are loaded one by one would not share
/// it, so none does. It is never destroyed, since a caller may release its
/// resources from a static destructor.
template <typename T>
[[gnu::visibility("hidden")]] T &the() {
  static T &instance = *new T;
  return instance;
}

/// One call of a vendor's function. It has the machine to itself.
class Call {
public:
  enum class Fate { Run, Fail, Ignore };

  explicit Call(std::string_view function);
  /// Logs the call and says what the environment wants of it.
  Fate begin(const std::string &arguments);

  /// This thread's call, as the log has it.
  static const std::string &current();
  /// Lets other threads make calls meanwhile.
  static void sleep(std::chrono::microseconds time);

private:
  std::scoped_lock<std::mutex> lock;
};

/// Runs `body`, unless the call is to return `error` or to do nothing.
/// `arguments` is a string, or a function if it needs the lock.
template <typename Status, typename Arguments, typename Body>
Status call(std::string_view function, const Arguments &arguments, Status error,
            const Body &body) {
  Call entered(function);
  Call::Fate fate;
  if constexpr (std::invocable<Arguments>)
    fate = entered.begin(arguments());
  else
    fate = entered.begin(arguments);
  if (fate == Call::Fate::Run)
    return body();
  return fate == Call::Fate::Fail ? error : Status{};
}

} // namespace dtopt::standin

#endif // DTOPT_TEST_STANDINS_MACHINE_CALL_H
