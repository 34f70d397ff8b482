// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// All that LLVM and libevent want of glibc 2.36. With it, the wheel also runs
// on 2.35, which Ubuntu 22.04 has.

#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <sys/random.h>

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" void arc4random_buf(void *buffer, size_t size) noexcept {
  for (size_t done = 0; done < size;) {
    ssize_t more =
        getrandom(static_cast<char *>(buffer) + done, size - done, 0);
    if (more >= 0)
      done += more;
    else if (errno != EINTR)
      std::abort();
  }
}

extern "C" uint32_t arc4random() noexcept {
  uint32_t value = 0;
  arc4random_buf(&value, sizeof(value));
  return value;
}
