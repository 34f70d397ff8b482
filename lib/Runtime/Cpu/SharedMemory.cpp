// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Shares buckets among the ranks of a node. The memory is a memfd, which others
// open through /proc. So it ends with the last process that maps it, however
// that ends, and the size of /dev/shm does not limit it.

#include "SharedMemory.h"

#include "CopyForForks.h"
#include "Error.h"
#include "dtopt/Support/Alignment.h"

#include <fcntl.h>
#include <fstream>
#include <map>
#include <memory>
#include <mutex>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

namespace dtopt::runtime {
namespace {

enum KeyWord : uint8_t { Process, Descriptor, Volume, Inode };
constexpr int64_t kHugePage = int64_t{2} << 20;
/// MADV_COLLAPSE, which Linux has had since 6.1.
constexpr int kCollapse = 25;

struct File {
  explicit File(int descriptor) : descriptor(descriptor) {}
  File(const File &) = delete;
  File &operator=(const File &) = delete;
  ~File() {
    if (descriptor >= 0)
      close(descriptor);
  }

  const int descriptor;
};

/// The files that this process has made stay open, for others to find.
struct OwnMemory {
  OwnMemory(std::unique_ptr<File> file, void *memory, size_t bytes)
      : file(std::move(file)), copy(memory, bytes) {}

  std::unique_ptr<File> file;
  CopyForForks copy;
};
struct OpenFiles {
  std::mutex mutex;
  std::map<void *, OwnMemory> byMemory;
};

OpenFiles &openFiles();

void beforeFork() {
  openFiles().mutex.lock();
  for (auto &[memory, own] : openFiles().byMemory)
    own.copy.refresh();
}

void afterForkInChild() {
  for (auto &[memory, own] : openFiles().byMemory)
    own.copy.replaceOriginal();
  openFiles().byMemory.clear();
  openFiles().mutex.unlock();
}

OpenFiles &openFiles() {
  // A host may destroy its job after static objects are gone.
  static auto *files = [] {
    pthread_atfork(
        beforeFork, [] { openFiles().mutex.unlock(); }, afterForkInChild);
    return new OpenFiles;
  }();
  return *files;
}

/// Processes with the same number here mean the same by a process number.
int64_t identifyMachine() {
  std::string boot;
  struct stat processes{};
  if (!std::getline(std::ifstream("/proc/sys/kernel/random/boot_id"), boot) ||
      stat("/proc/self/ns/pid", &processes) != 0)
    fail("/proc does not say which machine this is");
  boot += std::to_string(processes.st_ino);
  return static_cast<int64_t>(std::hash<std::string>()(boot) | 1U);
}

/// At a multiple of the size of a huge page, so that it can use those.
void *mapFile(const File &file, size_t bytes) {
  auto *room = static_cast<char *>(mmap(nullptr, bytes + kHugePage, PROT_NONE,
                                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (room == MAP_FAILED)
    fail("cannot map ", bytes, " bytes");
  auto address = reinterpret_cast<intptr_t>(room);
  int64_t before = roundUp(address, kHugePage) - address;
  if (mmap(room + before, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
           file.descriptor, 0) == MAP_FAILED) {
    munmap(room, bytes + kHugePage);
    fail("cannot map ", bytes, " bytes");
  }
  int64_t used = roundUp(static_cast<int64_t>(bytes), sysconf(_SC_PAGESIZE));
  if (before > 0)
    munmap(room, before);
  munmap(room + before + used, kHugePage - before);
  return room + before;
}

/// The kernel refuses private memory that it plainly lacks, but not a file's,
/// and would end some process once that is touched.
void expectRoomFor(size_t bytes) {
  void *trial = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (trial == MAP_FAILED)
    fail("there is no room for ", bytes, " bytes");
  munmap(trial, bytes);
}

/// Most systems give shared memory huge pages only when they are asked so.
void useHugePages(char *memory, size_t bytes) {
  madvise(memory, bytes, MADV_HUGEPAGE);
  for (size_t first = 0; first + kHugePage <= bytes; first += kHugePage) {
    // There must be a small page to start from.
    *static_cast<volatile char *>(memory + first) = 0;
    if (madvise(memory + first, kHugePage, kCollapse) != 0)
      return;
  }
}

} // namespace

dtopt_error allocateShared(void *, size_t bytes, void **memory,
                           dtopt_memory_key *key) {
  return guarded([&] {
    int64_t machine = identifyMachine();
    expectRoomFor(bytes);
    auto file =
        std::make_unique<File>(memfd_create("dtopt-buckets", MFD_CLOEXEC));
    // Past this limit, ftruncate would end the process.
    rlimit limit{};
    struct stat status{};
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || bytes > limit.rlim_cur ||
        ftruncate(file->descriptor, static_cast<off_t>(bytes)) != 0 ||
        fstat(file->descriptor, &status) != 0)
      fail("cannot make ", bytes, " bytes of shared memory");
    *memory = mapFile(*file, bytes);
    useHugePages(static_cast<char *>(*memory), bytes);
    *key = {machine,
            {getpid(), file->descriptor, static_cast<int64_t>(status.st_dev),
             static_cast<int64_t>(status.st_ino)}};
    std::scoped_lock lock(openFiles().mutex);
    openFiles().byMemory.try_emplace(*memory, std::move(file), *memory, bytes);
  });
}

dtopt_error mapShared(void *, const dtopt_memory_key *key, size_t bytes,
                      void **memory) {
  return guarded([&] {
    std::string path = "/proc/" + std::to_string(key->words[Process]) + "/fd/" +
                       std::to_string(key->words[Descriptor]);
    // Nothing is opened that is not the very file.
    struct stat status{};
    if (stat(path.c_str(), &status) != 0 ||
        static_cast<int64_t>(status.st_dev) != key->words[Volume] ||
        static_cast<int64_t>(status.st_ino) != key->words[Inode] ||
        static_cast<size_t>(status.st_size) != bytes)
      fail(path, " is not the other rank's memory");
    *memory = mapFile(File(open(path.c_str(), O_RDWR | O_CLOEXEC)), bytes);
    madvise(*memory, bytes, MADV_HUGEPAGE);
  });
}

void releaseShared(void *, void *memory, size_t bytes) {
  std::scoped_lock lock(openFiles().mutex);
  openFiles().byMemory.erase(memory);
  munmap(memory, bytes);
}

} // namespace dtopt::runtime
