// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// System calls on a file, retried after signals and short transfers.

#include "File.h"

#include "Error.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <system_error>
#include <unistd.h>

namespace dtopt::runtime {

int64_t checkSystem(int64_t result) {
  if (result < 0)
    throw std::system_error(errno, std::generic_category());
  return result;
}

template <typename Call>
static int64_t uninterrupted(const Call &call) {
  int64_t result = call();
  while (result < 0 && errno == EINTR)
    result = call();
  return checkSystem(result);
}

static int openRegular(const std::string &path, int flags) {
  // Without O_NONBLOCK, opening a pipe waits for its other end.
  auto descriptor = static_cast<int>(uninterrupted([&] {
    return open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, DEFFILEMODE);
  }));
  struct stat status = {};
  if (fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode))
    return descriptor;
  close(descriptor);
  fail(S_ISDIR(status.st_mode) ? "it is a folder" : "it is not a regular file");
}

File::File(const std::string &path, int flags)
    : descriptor(openRegular(path, flags)) {}

File::~File() { close(descriptor); }

struct stat File::status() const {
  struct stat found = {};
  checkSystem(fstat(descriptor, &found));
  return found;
}

void File::read(int64_t offset, void *to, int64_t count) const {
  for (int64_t done = 0; done < count;) {
    int64_t more = uninterrupted([&] {
      return pread(descriptor, static_cast<char *>(to) + done, count - done,
                   offset + done);
    });
    if (more == 0)
      fail("it ends before byte ", offset + count);
    done += more;
  }
}

/// Beyond `ulimit -f` the system would end the process with a signal.
static void expectAllowedSize(uint64_t bytes) {
  if (rlimit limit{};
      getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur)
    throw std::system_error(EFBIG, std::generic_category());
}

void File::write(int64_t offset, const void *from, int64_t count) const {
  expectAllowedSize(offset + count);
  for (int64_t done = 0; done < count;)
    done += uninterrupted([&] {
      return pwrite(descriptor, static_cast<const char *>(from) + done,
                    count - done, offset + done);
    });
}

void File::resize(int64_t bytes) const {
  expectAllowedSize(bytes);
  uninterrupted([&] { return ftruncate(descriptor, bytes); });
}

void File::flush() const {
  uninterrupted([&] { return fsync(descriptor); });
}

} // namespace dtopt::runtime
