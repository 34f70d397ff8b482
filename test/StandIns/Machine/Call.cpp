#include "Machine/Call.h"

#include <cstdio>
#include <cstdlib>
#include <deque>
#include <thread>
#include <unistd.h>

namespace dtopt::standin {
namespace {

/// The calls that a setting of the form `function[:n]` picks.
class Selector {
public:
  /// `fallback` stands in for a missing n; 0 is every call.
  Selector(const char *variable, long fallback)
      : function(setting(variable)), ordinal(fallback) {
    if (size_t colon = function.find(':'); colon != std::string::npos) {
      char *end = nullptr;
      ordinal = std::strtol(function.c_str() + colon + 1, &end, 10);
      if (*end || ordinal < 1)
        fail(variable, " is not of the form function[:n]");
      function.resize(colon);
    }
  }

  bool picks(const std::string &called) {
    return called == function && (++calls == ordinal || ordinal == 0);
  }

private:
  std::string function;
  long ordinal, calls = 0;
};

FILE *openLog() {
  std::string prefix = setting("STAND_IN_LOG");
  if (prefix.empty())
    return nullptr;
  std::string path = text(prefix, '.', setting("OMPI_COMM_WORLD_RANK", 0));
  FILE *log = std::fopen(path.c_str(), "ae");
  if (!log)
    fail("cannot write the log ", path);
  return log;
}

struct Calls {
  std::mutex mutex;
  FILE *log = openLog();
  Selector failed{"STAND_IN_FAIL", 1}, ignored{"STAND_IN_IGNORE", 0};
};

/// Never destroyed, for the same reason as `the`.
std::string &threadsCall() {
  thread_local std::string &line =
      the<std::deque<std::string>>().emplace_back();
  return line;
}

} // namespace

void reportViolation(const std::string &what) {
  std::fflush(stdout);
  std::fprintf(stderr, "stand-in: %s\n  during %s\n", what.c_str(),
               threadsCall().c_str());
  _exit(1);
}

std::string setting(const char *variable) {
  const char *value = std::getenv(variable);
  return value ? value : "";
}

double setting(const char *variable, double fallback) {
  std::string value = setting(variable);
  char *end = nullptr;
  double number = std::strtod(value.c_str(), &end);
  if (*end)
    fail(variable, " is not a number");
  return value.empty() ? fallback : number;
}

Call::Call(std::string_view function) : lock(the<Calls>().mutex) {
  if (function.ends_with("_v2"))
    function.remove_suffix(3);
  threadsCall() = function;
}

Call::Fate Call::begin(const std::string &arguments) {
  auto &calls = the<Calls>();
  std::string &line = threadsCall();
  bool fails = calls.failed.picks(line), isIgnored = calls.ignored.picks(line);
  if (!arguments.empty())
    line += ' ' + arguments;
  if (calls.log) {
    std::fprintf(calls.log, "%s\n", line.c_str());
    std::fflush(calls.log);
  }
  if (fails)
    return Fate::Fail;
  return isIgnored ? Fate::Ignore : Fate::Run;
}

const std::string &Call::current() { return threadsCall(); }

void Call::sleep(std::chrono::microseconds time) {
  the<Calls>().mutex.unlock();
  std::this_thread::sleep_for(time);
  the<Calls>().mutex.lock();
}

} // namespace dtopt::standin
