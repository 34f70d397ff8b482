// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// libevent's archive is compiled for executables, and can reach only a stderr
// of its own library. The linker's --wrap turns it to this one.

#include <stdio.h>

extern FILE *__real_stderr;
__attribute__((visibility("hidden"))) FILE *__wrap_stderr;

__attribute__((constructor)) static void copyStderr(void) {
  __wrap_stderr = __real_stderr;
}
