#ifndef DTOPT_LIB_RUNTIME_CHECKPOINT_DRAFT_H
#define DTOPT_LIB_RUNTIME_CHECKPOINT_DRAFT_H

#include "File.h"

#include <filesystem>
#include <memory>

namespace dtopt::runtime {

/// A hidden file that takes the place of its target once it is whole, and is
/// otherwise removed. Making one also removes the drafts that killed processes
/// have left in its folder.
class Draft {
public:
  /// `target` comes from `followLinks`.
  Draft(std::filesystem::path target, int64_t bytes);
  Draft(const Draft &) = delete;
  Draft &operator=(const Draft &) = delete;
  ~Draft();

  /// Without its folder.
  std::string name() const { return path.filename(); }
  /// What other processes wrote must be on disk.
  void commit();

private:
  const std::filesystem::path target;
  std::filesystem::path path;
  /// Locked, for as long as this process lives.
  std::unique_ptr<File> file;
};

/// The absolute path of the regular file that `path` leads to, or would.
std::filesystem::path followLinks(const std::filesystem::path &path);

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CHECKPOINT_DRAFT_H
