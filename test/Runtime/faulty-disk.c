/* Preloaded, it watches a rank's writes, flushes and renames of checkpoints.
 * DISK_FAULT="RANK N kill" ends that rank's N-th such call and the rank with
 * it, and "RANK N full" makes the call find the disk full. "RANK 0 show" prints
 * the calls. */

#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier)

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int fails(const char *call) {
  static long calls = 0;
  char *fault = getenv("DISK_FAULT");
  const char *rank = getenv("OMPI_COMM_WORLD_RANK");
  if (!fault || !rank || strtol(fault, &fault, 10) != strtol(rank, NULL, 10))
    return 0;
  int isDue = ++calls == strtol(fault, &fault, 10);
  if (strcmp(fault, " show") == 0)
    fprintf(stderr, "disk: %s\n", call);
  if (isDue && strcmp(fault, " kill") == 0)
    raise(SIGKILL);
  errno = ENOSPC;
  return isDue;
}

static int isDraft(const char *path) {
  return strstr(path, "/.dtopt-saving") != NULL;
}

static int leadsToDraft(int descriptor) {
  char link[PATH_MAX], path[PATH_MAX] = "";
  snprintf(link, sizeof(link), "/proc/self/fd/%d", descriptor);
  return readlink(link, path, sizeof(path) - 1) > 0 && isDraft(path);
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
ssize_t pwrite(int descriptor, const void *bytes, size_t count, off_t offset) {
  __typeof__(pwrite) *real = dlsym(RTLD_NEXT, "pwrite");
  if (leadsToDraft(descriptor) && fails(offset == 0 ? "header" : "data"))
    return -1;
  return real(descriptor, bytes, count, offset);
}

int fsync(int descriptor) {
  __typeof__(fsync) *real = dlsym(RTLD_NEXT, "fsync");
  struct stat status;
  int isFolder = fstat(descriptor, &status) == 0 && S_ISDIR(status.st_mode);
  if ((isFolder || leadsToDraft(descriptor)) &&
      fails(isFolder ? "folder" : "flush"))
    return -1;
  return real(descriptor);
}

int rename(const char *from, const char *to) {
  __typeof__(rename) *real = dlsym(RTLD_NEXT, "rename");
  return isDraft(from) && fails("rename") ? -1 : real(from, to);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
