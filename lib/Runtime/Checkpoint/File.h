// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Positioned reads and writes of a regular file.

#ifndef DTOPT_LIB_RUNTIME_CHECKPOINT_FILE_H
#define DTOPT_LIB_RUNTIME_CHECKPOINT_FILE_H

#include <cstdint>
#include <string>
#include <sys/stat.h>

namespace dtopt::runtime {

/// An open regular file. Its faults are std::system_errors that leave naming
/// the file to the caller.
class File {
public:
  /// `flags` are those of open(2).
  File(const std::string &path, int flags);
  File(const File &) = delete;
  File &operator=(const File &) = delete;
  ~File();

  struct stat status() const;
  void read(int64_t offset, void *to, int64_t count) const;
  void write(int64_t offset, const void *from, int64_t count) const;
  void resize(int64_t bytes) const;
  /// Returns when what has been written is on disk.
  void flush() const;

  const int descriptor;
};

/// Fails with errno's message if a system call's `result` is negative.
int64_t checkSystem(int64_t result);

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CHECKPOINT_FILE_H
