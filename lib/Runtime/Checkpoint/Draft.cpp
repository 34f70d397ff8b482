#include "Draft.h"

#include "Checksums.h"
#include "Error.h"

#include <climits>
#include <fcntl.h>
#include <random>
#include <sys/file.h>
#include <unistd.h>

namespace fs = std::filesystem;

namespace dtopt::runtime {

constexpr const char *kPrefix = ".dtopt-saving";
constexpr time_t kSecondsUntilStale = 3600;
constexpr int kMaxLinks = 40;

fs::path followLinks(const fs::path &path) {
  if (path.empty())
    fail("the path is empty");
  fs::path target = fs::absolute(path);
  std::error_code absent;
  for (int links = 0; links < kMaxLinks && fs::is_symlink(target, absent);
       ++links)
    target = target.parent_path() / fs::read_symlink(target);
  fs::file_status status = fs::symlink_status(target, absent);
  if (fs::is_directory(status) || !target.has_filename())
    fail("it is a folder");
  if (fs::exists(status) && !fs::is_regular_file(status))
    fail("it is not a regular file");
  if (!fs::status_known(status))
    throw std::system_error(absent);
  return target;
}

/// A part of a draft's name that stands for `text`, however long that is.
static std::string tag(char kind, const std::string &text) {
  return std::string{'-', kind} +
         std::to_string(extendChecksum(0, text.data(), std::ssize(text))) + "-";
}

static std::string hostTag() {
  char name[HOST_NAME_MAX + 1] = {};
  gethostname(name, HOST_NAME_MAX);
  return tag('h', name);
}

/// A draft's lock ends with its process. But some shared file systems have no
/// locks, or only within a machine, so another job's draft is given time.
static bool isAbandoned(const fs::path &path, const std::string &targetTag) {
  File draft(path, O_WRONLY | O_NOFOLLOW);
  bool wasFree = flock(draft.descriptor, LOCK_EX | LOCK_NB) == 0;
  if (!wasFree && errno == EWOULDBLOCK)
    return false;
  std::string name = path.filename();
  // An empty one may be about to be locked.
  return (draft.status().st_size > 0 &&
          (name.find(targetTag) != std::string::npos ||
           (wasFree && name.find(hostTag()) != std::string::npos))) ||
         time(nullptr) - draft.status().st_mtime > kSecondsUntilStale;
}

/// What cannot be removed is no reason not to save.
static void removeAbandoned(const fs::path &folder,
                            const std::string &targetTag) {
  guarded([&] {
    for (const auto &entry : fs::directory_iterator(folder))
      guarded([&] {
        const fs::path &path = entry.path();
        if (path.filename().string().starts_with(kPrefix) &&
            isAbandoned(path, targetTag))
          fs::remove(path);
      });
  });
}

Draft::Draft(fs::path to, int64_t bytes) : target(std::move(to)) {
  std::string targetTag = tag('t', target.filename());
  removeAbandoned(target.parent_path(), targetTag);
  std::random_device entropy;
  path = target.parent_path() /
         (kPrefix + hostTag() + targetTag +
          std::to_string(std::uniform_int_distribution<uint64_t>()(entropy)));
  file = std::make_unique<File>(path, O_WRONLY | O_CREAT | O_EXCL);
  flock(file->descriptor, LOCK_EX);
  try {
    // The data is never open to more people than the file that it replaces.
    if (struct stat old = {}; stat(target.c_str(), &old) == 0)
      fchmod(file->descriptor, (old.st_mode & ACCESSPERMS) | S_IWUSR);
    // Where machines share a page of a file that is still growing, NFS may
    // write zeros over a neighbour's bytes.
    file->resize(bytes);
    file->flush();
  } catch (...) {
    unlink(path.c_str());
    throw;
  }
}

Draft::~Draft() {
  if (file)
    unlink(path.c_str());
}

void Draft::commit() {
  checkSystem(rename(path.c_str(), target.c_str()));
  file.reset();
  int folder = open(target.parent_path().c_str(), O_RDONLY | O_CLOEXEC);
  if (folder < 0)
    return;
  int fault = fsync(folder) == 0 ? 0 : errno;
  close(folder);
  // Not every file system can flush a folder.
  if (fault != 0 && fault != EINVAL && fault != ENOTSUP)
    throw std::system_error(fault, std::generic_category());
}

} // namespace dtopt::runtime
