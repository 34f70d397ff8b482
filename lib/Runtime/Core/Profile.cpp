// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Stamps ranges with the device's time, and writes them as JSON.

#include "Profile.h"

#include "Error.h"

#include <chrono>
#include <iomanip>
#include <utility>

namespace dtopt::runtime {

void Profile::start() {
  if (std::exchange(running, true))
    fail("a profile is running already");
}

void Profile::begin(std::string name) {
  if (device.begin_range)
    device.begin_range(device.self, name.c_str());
  ++depth;
  mark(std::move(name));
}

void Profile::end() {
  closeVendorRange();
  mark("");
}

void Profile::unwind() {
  while (depth > 0)
    closeVendorRange();
}

void Profile::closeVendorRange() {
  --depth;
  if (device.end_range)
    device.end_range(device.self);
}

void Profile::mark(std::string name) {
  void *stamp = nullptr;
  check(device.stamp ? device.stamp(device.self, &stamp)
                     : device.synchronize(device.self));
  std::chrono::duration<double> now =
      std::chrono::steady_clock::now().time_since_epoch();
  if (stamp || !device.stamp)
    marks.push_back({std::move(name), stamp, now.count()});
}

/// A program's name may hold any bytes, so all but plain ASCII are escaped as
/// they are in MLIR.
static void writeQuoted(std::ostream &out, const std::string &text) {
  constexpr char kDigits[] = "0123456789ABCDEF";
  out << '"';
  for (unsigned char byte : text)
    if (byte < ' ' || byte > '~' || byte == '"' || byte == '\\')
      out << "\\\\" << kDigits[byte / 16] << kDigits[byte % 16];
    else
      out << byte;
  out << '"';
}

const std::string &Profile::finish(int64_t rank) {
  if (!std::exchange(running, false))
    fail("no profile is running");
  std::ostringstream out;
  out.imbue(std::locale::classic());
  out << std::fixed << std::setprecision(3) << R"({"traceEvents": [)" << '\n'
      << R"({"ph": "M", "name": "process_name", "pid": )" << rank
      << R"(, "args": {"name": "rank )" << rank << R"("}})";
  for (Mark &mark : std::exchange(marks, {})) {
    if (mark.stamp)
      check(device.redeem(device.self, mark.stamp, &mark.seconds));
    out << ",\n"
        << R"({"ph": ")" << (mark.name.empty() ? 'E' : 'B') << R"(", "pid": )"
        << rank << R"(, "tid": 0, "ts": )" << mark.seconds * 1e6;
    if (!mark.name.empty())
      writeQuoted(out << R"(, "name": )", mark.name);
    out << '}';
  }
  out << "\n]}\n";
  trace = out.str();
  return trace;
}

} // namespace dtopt::runtime
