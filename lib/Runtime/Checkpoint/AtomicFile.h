// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Replaces a file whole or not at all, with several processes writing it.

#ifndef DTOPT_LIB_RUNTIME_CHECKPOINT_ATOMICFILE_H
#define DTOPT_LIB_RUNTIME_CHECKPOINT_ATOMICFILE_H

#include "File.h"

#include <filesystem>
#include <memory>

namespace dtopt::runtime {

/// A temporary file that replaces its target on `commit`, and is otherwise
/// removed. Making one also removes those that killed processes have left in
/// its folder.
class AtomicFile {
public:
  enum class Reach : uint8_t {
    /// If the file system allows, it has no name, so no kill leaves it behind.
    ThisMachine,
    /// It has a hidden name.
    AllMachines
  };

  /// `target` comes from `followLinks`.
  AtomicFile(std::filesystem::path target, int64_t bytes, Reach reach);
  AtomicFile(const AtomicFile &) = delete;
  AtomicFile &operator=(const AtomicFile &) = delete;
  ~AtomicFile();

  const File &getFile() const { return *file; }
  /// What other processes need to `join`. It is valid until the first write.
  std::string address() const;
  /// Opens another process's temporary file for `target`; null if it is out of
  /// reach.
  static std::unique_ptr<File> join(const std::filesystem::path &target,
                                    const std::string &address);
  /// What other processes wrote must be on disk.
  void commit();

private:
  void createNamed();
  bool linkAs(const std::filesystem::path &name) const;

  const std::filesystem::path target;
  /// Empty while it has no hidden name.
  std::filesystem::path path;
  /// Locked, for as long as this process lives.
  std::unique_ptr<File> file;
};

/// The absolute path of the regular file that `path` leads to, or would.
std::filesystem::path followLinks(const std::filesystem::path &path);

/// Removes the temporary files beside `path` that no save can still be writing.
void removeAbandonedFiles(const std::filesystem::path &path);

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CHECKPOINT_ATOMICFILE_H
