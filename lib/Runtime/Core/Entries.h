// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Finds this rank's function and signature for each program.

#ifndef DTOPT_LIB_RUNTIME_CORE_ENTRIES_H
#define DTOPT_LIB_RUNTIME_CORE_ENTRIES_H

#include "Manifest.h"
#include "dtopt-c/Runtime.h"

#include <deque>
#include <map>
#include <optional>

namespace dtopt::runtime {

dtopt_tensor_type tensorTypeOf(const Manifest &manifest, int64_t type,
                               dtopt_span shape);

/// What one rank runs in each program.
class Entries {
public:
  struct Entry {
    /// Absent if the rank does nothing in the program.
    std::optional<dtopt_entry_record> record;
    dtopt_signature signature = {};
    /// Arguments, then results.
    std::vector<const dtopt_value *> values;
  };

  Entries(const Manifest &manifest, Rank rank);

  /// Fails if there is no such program, or the entry cannot be called.
  const Entry &find(const char *program) const;

private:
  const Manifest &manifest;
  std::map<std::string, Entry, std::less<>> byProgram;
  std::deque<dtopt_value> values;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_ENTRIES_H
