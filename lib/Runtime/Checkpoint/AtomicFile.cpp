// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Uses O_TMPFILE where all writers can reach it, and otherwise a hidden name. A
// lock tells a live file from an abandoned one.

#include "AtomicFile.h"

#include "Error.h"

#include <climits>
#include <fcntl.h>
#include <random>
#include <sys/file.h>
#include <unistd.h>
#include <zlib.h>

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

/// A part of a temporary name that stands for `text`, however long that is.
static std::string tag(char kind, const std::string &text) {
  const auto *bytes = reinterpret_cast<const Bytef *>(text.data());
  return std::string{'-', kind} +
         std::to_string(crc32_z(0, bytes, text.size())) + "-";
}

static std::string hostTag() {
  char name[HOST_NAME_MAX + 1] = {};
  gethostname(name, HOST_NAME_MAX);
  return tag('h', name);
}

static std::string targetTag(const fs::path &target) {
  return tag('t', target.filename());
}

static fs::path hiddenName(const fs::path &target) {
  std::random_device entropy;
  return target.parent_path() /
         (kPrefix + hostTag() + targetTag(target) +
          std::to_string(std::uniform_int_distribution<uint64_t>()(entropy)));
}

/// A temporary file's lock ends with its process. But some shared file systems
/// have no locks, or only within a machine, so another machine's file is kept
/// until it is stale, unless a save is about to supersede it.
static void removeIfAbandoned(const fs::path &path, bool isSuperseded) {
  File file(path, O_WRONLY | O_NOFOLLOW);
  bool wasFree = flock(file.descriptor, LOCK_EX | LOCK_NB) == 0;
  if (!wasFree && errno == EWOULDBLOCK)
    return;
  bool isLocal = path.filename().string().find(hostTag()) != std::string::npos;
  if (isSuperseded || (wasFree && isLocal) ||
      file.status().st_mtime < time(nullptr) - kSecondsUntilStale)
    fs::remove(path);
}

/// What cannot be removed is no reason not to save or load.
static void removeAbandoned(const fs::path &target, bool isSaving) {
  guarded([&] {
    for (const auto &entry : fs::directory_iterator(target.parent_path()))
      guarded([&] {
        std::string name = entry.path().filename();
        if (name.starts_with(kPrefix))
          removeIfAbandoned(entry, isSaving && name.find(targetTag(target)) !=
                                                   std::string::npos);
      });
  });
}

void removeAbandonedFiles(const fs::path &path) {
  guarded([&] { removeAbandoned(followLinks(path), /*isSaving=*/false); });
}

/// The only path to an O_TMPFILE file.
static std::string procLink(const File &file) {
  return "/proc/" + std::to_string(getpid()) + "/fd/" +
         std::to_string(file.descriptor);
}

/// Equal only for processes that see one file at `link`, and one folder. Empty
/// if either cannot be seen.
static std::string identify(const std::string &link, const fs::path &target) {
  struct stat file = {}, folder = {};
  if (stat(link.c_str(), &file) != 0 ||
      stat(target.parent_path().c_str(), &folder) != 0)
    return "";
  std::ostringstream text;
  text << file.st_dev << '-' << file.st_ino << '-' << file.st_size << '-'
       << file.st_ctim.tv_sec << '-' << file.st_ctim.tv_nsec << '-'
       << folder.st_dev << '-' << folder.st_ino;
  return text.str();
}

/// Null if the file system or /proc cannot do it.
static std::unique_ptr<File> createUnnamed(const fs::path &target) {
  std::unique_ptr<File> file;
  guarded([&] {
    file = std::make_unique<File>(target.parent_path(), O_WRONLY | O_TMPFILE);
  });
  if (!file || identify(procLink(*file), target).empty())
    return nullptr;
  flock(file->descriptor, LOCK_EX);
  return file;
}

void AtomicFile::createNamed() {
  // Until it is locked, another process may take it for abandoned.
  do {
    path = hiddenName(target);
    file = std::make_unique<File>(path, O_WRONLY | O_CREAT | O_EXCL);
    flock(file->descriptor, LOCK_EX);
  } while (file->status().st_nlink == 0 && !fs::exists(path));
}

AtomicFile::AtomicFile(fs::path to, int64_t bytes, Reach reach)
    : target(std::move(to)) {
  removeAbandoned(target, /*isSaving=*/true);
  try {
    if (reach == Reach::ThisMachine)
      file = createUnnamed(target);
    if (!file)
      createNamed();
    // The data is never open to more people than the file that it replaces.
    if (struct stat old = {}; stat(target.c_str(), &old) == 0)
      fchmod(file->descriptor, (old.st_mode & ACCESSPERMS) | S_IWUSR);
    // Where machines share a page of a file that is still growing, NFS may
    // write zeros over a neighbour's bytes.
    file->resize(bytes);
    if (!path.empty())
      file->flush();
  } catch (...) {
    if (file && !path.empty())
      unlink(path.c_str());
    throw;
  }
}

AtomicFile::~AtomicFile() {
  if (!path.empty())
    unlink(path.c_str());
}

std::string AtomicFile::address() const {
  if (!path.empty())
    return path.filename();
  std::string link = procLink(*file);
  return link + " " + hostTag() + " " + identify(link, target);
}

std::unique_ptr<File> AtomicFile::join(const fs::path &target,
                                       const std::string &address) {
  std::string link, host, identity;
  std::istringstream(address) >> link >> host >> identity;
  std::unique_ptr<File> file;
  if (!host.empty()) {
    if (host == hostTag() && identity == identify(link, target))
      guarded([&] { file = std::make_unique<File>(link, O_WRONLY); });
    return file;
  }
  try {
    return std::make_unique<File>(target.parent_path() / address, O_WRONLY);
  } catch (const std::system_error &fault) {
    if (fault.code() == std::errc::no_such_file_or_directory)
      return nullptr;
    throw;
  }
}

/// False if the name is taken.
bool AtomicFile::linkAs(const fs::path &name) const {
  int result = linkat(AT_FDCWD, procLink(*file).c_str(), AT_FDCWD, name.c_str(),
                      AT_SYMLINK_FOLLOW);
  return (result == 0 || errno != EEXIST) && checkSystem(result) == 0;
}

static void flushFolder(const fs::path &path) {
  int folder = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (folder < 0)
    return;
  int fault = fsync(folder) == 0 ? 0 : errno;
  close(folder);
  // Not every file system can flush a folder.
  if (fault != 0 && fault != EINVAL && fault != ENOTSUP)
    fail("it is in place, but its folder could not be flushed: ",
         std::generic_category().message(fault));
}

void AtomicFile::commit() {
  file->flush();
  if (!path.empty() || !linkAs(target)) {
    // A link cannot replace a file, so this one has a name for an instant.
    while (path.empty())
      if (fs::path name = hiddenName(target); linkAs(name))
        path = std::move(name);
    checkSystem(rename(path.c_str(), target.c_str()));
    path.clear();
  }
  flushFolder(target.parent_path());
}

} // namespace dtopt::runtime
