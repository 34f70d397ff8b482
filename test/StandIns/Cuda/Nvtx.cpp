// The stand-in for NVTX's ranges.

#include "Machine/Call.h"

#include <cstdlib>

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

using namespace dtopt::standin;

static thread_local int depth = 0;
static int openInAllThreads = 0;

/// A process that fails may well do so inside a range.
static void checkAllClosed(int exitStatus, void *) {
  if (exitStatus == 0 && openInAllThreads) {
    Call exiting("exit");
    fail("unbalanced NVTX ranges: ", openInAllThreads, " still open");
  }
}

// A call that is made to fail still counts, since callers may ignore the code.

int nvtxRangePushA(const char *name) {
  Call entered(__func__);
  Call::Fate fate = entered.begin(name);
  [[maybe_unused]] static int registered = on_exit(checkAllClosed, nullptr);
  if (fate == Call::Fate::Ignore)
    return 0;
  ++openInAllThreads;
  ++depth;
  return fate == Call::Fate::Fail ? -1 : depth - 1;
}

int nvtxRangePop() {
  Call entered(__func__);
  Call::Fate fate = entered.begin("");
  if (fate == Call::Fate::Ignore)
    return 0;
  if (depth == 0)
    fail("unbalanced NVTX ranges: none is open");
  --openInAllThreads;
  --depth;
  return fate == Call::Fate::Fail ? -1 : depth;
}
