/* Preloaded, it watches a rank's writes, flushes and renames of checkpoints.
 * DISK_FAULT="RANK N kill" ends that rank's N-th such call and the rank with
 * it, and "RANK N full" makes the call find the disk full. "RANK 0 show" prints
 * the calls. With DISK_NEEDS_NAMES, as on NFS, no file can be made without a
 * name. With DISK_FAR, rank 1 seems to be on another machine.
 *
 * A file named "no-room" cannot be written, and one named "changing" gives
 * other bytes when a place is read again. */

#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier)

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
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

static const char *const draftName = "/.dtopt-saving";

static int leadsTo(int descriptor, const char *name) {
  char link[PATH_MAX], path[PATH_MAX] = "";
  snprintf(link, sizeof(link), "/proc/self/fd/%d", descriptor);
  return readlink(link, path, sizeof(path) - 1) > 0 && strstr(path, name);
}

/* Linux calls a file without a name "#INODE (deleted)". */
static int leadsToDraft(int descriptor) {
  return leadsTo(descriptor, draftName) || leadsTo(descriptor, "/#");
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
ssize_t pwrite(int descriptor, const void *bytes, size_t count, off_t offset) {
  __typeof__(pwrite) *real = dlsym(RTLD_NEXT, "pwrite");
  if (leadsToDraft(descriptor) && fails(offset == 0 ? "header" : "data"))
    return -1;
  return real(descriptor, bytes, count, offset);
}

ssize_t write(int descriptor, const void *bytes, size_t count) {
  __typeof__(write) *real = dlsym(RTLD_NEXT, "write");
  if (!leadsTo(descriptor, "/no-room"))
    return real(descriptor, bytes, count);
  errno = ENOSPC;
  return -1;
}

ssize_t pread(int descriptor, void *bytes, size_t count, off_t offset) {
  static char reads[1 << 16];
  __typeof__(pread) *real = dlsym(RTLD_NEXT, "pread");
  ssize_t done = real(descriptor, bytes, count, offset);
  if (done > 0 && leadsTo(descriptor, "/changing") &&
      reads[offset % sizeof(reads)]++ > 0)
    *(char *)bytes ^= 1;
  return done;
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
  return strstr(from, draftName) && fails("rename") ? -1 : real(from, to);
}

int linkat(int fromFolder, const char *from, int toFolder, const char *to,
           int flags) {
  __typeof__(linkat) *real = dlsym(RTLD_NEXT, "linkat");
  return fails("link") ? -1 : real(fromFolder, from, toFolder, to, flags);
}

int open(const char *path, int flags, ...) {
  __typeof__(open) *real = dlsym(RTLD_NEXT, "open");
  int isUnnamed = (flags & O_TMPFILE) == O_TMPFILE;
  va_list rest;
  va_start(rest, flags);
  mode_t mode = isUnnamed || (flags & O_CREAT) ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  int isFar = strncmp(path, "/proc/", 6) == 0 && strstr(path, "/fd/") &&
              getenv("DISK_FAR") && getenv("OMPI_COMM_WORLD_RANK") &&
              strcmp(getenv("OMPI_COMM_WORLD_RANK"), "1") == 0;
  if (isFar || (isUnnamed && getenv("DISK_NEEDS_NAMES"))) {
    errno = isFar ? ENOENT : EOPNOTSUPP;
    return -1;
  }
  return real(path, flags, mode);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
