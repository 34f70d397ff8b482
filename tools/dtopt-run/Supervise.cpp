// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Cleans up after a run, however it ends. Two supervisors stay: the process
// that the user has started, and its child, in a session of its own. Whatever
// ends the first, the second asks the launcher once to end its ranks. Each then
// kills what is left, and removes all temporary files. The launcher would leave
// both behind if it were killed, or interrupted twice.

#include "Driver.h"

#include "Checkpoint/AtomicFile.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <csignal>
#include <cstdlib>
#include <cstring>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

namespace dtopt {

/// How long a child has for ending, once it is asked to.
constexpr unsigned kSecondsToEnd = 8;
/// How long a launcher may be without ranks, before it is taken to hang.
constexpr unsigned kSecondsAlone = 20;

[[noreturn]] static void endBy(int signal) {
  std::signal(signal, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  raise(signal);
  _exit(128 + signal);
}

static std::vector<pid_t> otherMembersOf(pid_t session) {
  std::vector<pid_t> members;
  std::error_code problem;
  for (llvm::sys::fs::directory_iterator entry("/proc", problem), end;
       !problem && entry != end; entry.increment(problem))
    if (pid_t process = 0;
        llvm::to_integer(llvm::sys::path::filename(entry->path()), process) &&
        process != getpid() && getsid(process) == session)
      members.push_back(process);
  return members;
}

/// Empty once the process has ended.
static std::filesystem::path programOf(pid_t process) {
  std::error_code ignored;
  return std::filesystem::read_symlink(
      "/proc/" + std::to_string(process) + "/exe", ignored);
}

/// Whether this session's child has become the launcher, and has no ranks.
static bool isLauncherAlone(pid_t child) {
  return getsid(0) == getpid() && programOf(child) != programOf(getpid()) &&
         llvm::all_of(otherMembersOf(getpid()), [&](pid_t process) {
           return process == child || programOf(process).empty();
         });
}

/// Gives the signal that has asked for the end, or 0.
static int awaitChild(pid_t child, const sigset_t &signals, int &exitStatus) {
  int reason = 0, status = 0;
  unsigned secondsAlone = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    constexpr timespec kSecond{.tv_sec = 1};
    int signal = sigtimedwait(&signals, nullptr, &kSecond);
    if (signal < 0 && reason == 0) {
      secondsAlone = isLauncherAlone(child) ? secondsAlone + 1 : 0;
      if (secondsAlone == kSecondsAlone) {
        complain() << "the launcher has had no ranks for " << kSecondsAlone
                   << " s and has not ended, so it is killed\n";
        exitStatus = EXIT_FAILURE;
        return 0;
      }
    }
    if (signal == SIGTSTP || signal == SIGCONT)
      kill(child, signal);
    if (signal == SIGTSTP && getsid(0) != getpid())
      raise(SIGSTOP);
    if (reason == 0 &&
        llvm::is_contained({SIGHUP, SIGINT, SIGQUIT, SIGTERM}, signal)) {
      reason = signal;
      kill(child, SIGTERM);
      kill(child, SIGCONT);
      alarm(kSecondsToEnd);
    }
    if (signal == SIGALRM && reason != 0)
      kill(child, SIGKILL);
  }
  if (WIFSIGNALED(status) && reason == 0)
    complain() << "the process that runs the job has ended: "
               << strsignal(WTERMSIG(status)) << "\n";
  exitStatus =
      WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
  return reason;
}

/// Returns whether the session had any members other than this process.
static bool killMembersOf(pid_t session) {
  bool hasFound = false;
  for (pid_t process : otherMembersOf(session))
    hasFound |= kill(process, SIGKILL) == 0;
  return hasFound;
}

/// Ranks outlive a launcher that is killed, as children of this process.
static void endSession(pid_t session) {
  constexpr unsigned kTriesPerSecond = 100;
  for (unsigned tries = kSecondsToEnd * kTriesPerSecond;
       tries > 0 && killMembersOf(session); --tries) {
    usleep(1'000'000 / kTriesPerSecond);
    while (waitpid(-1, nullptr, WNOHANG) > 0) {
    }
  }
}

/// Returns in a child, which gets SIGTERM if this process dies. This one runs
/// `cleanUp` after it, and ends as it did.
static void continueInChild(llvm::function_ref<void()> prepare,
                            llvm::function_ref<void(pid_t child)> cleanUp) {
  sigset_t signals, before;
  sigemptyset(&signals);
  for (int signal :
       {SIGALRM, SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP})
    // As under nohup, what is ignored stays so.
    if (struct sigaction action{}; sigaction(signal, nullptr, &action) == 0 &&
                                   action.sa_handler != SIG_IGN)
      sigaddset(&signals, signal);
  sigprocmask(SIG_BLOCK, &signals, &before);
  prepare();
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  pid_t parent = getpid(), child = fork();
  if (child < 0) {
    complain() << "cannot start a process: "
               << llvm::errnoAsErrorCode().message() << "\n";
    cleanUp(child);
    _exit(EXIT_FAILURE);
  }
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    if (getppid() != parent)
      _exit(EXIT_FAILURE);
    sigprocmask(SIG_SETMASK, &before, nullptr);
    return;
  }
  int exitStatus = 0, signal = awaitChild(child, signals, exitStatus);
  cleanUp(child);
  if (signal != 0)
    endBy(signal);
  _exit(exitStatus);
}

/// Makes a folder inside the one that `variable` names, and points `variable`
/// at it. Empty if that fails.
static std::string makePrivateFolder(const char *variable, const char *usual) {
  const char *given = std::getenv(variable);
  std::string folder =
      std::string(given && *given != '\0' ? given : usual) + "/dtopt-XXXXXX";
  if (!mkdtemp(folder.data()))
    return "";
  setenv(variable, folder.c_str(), /*replace=*/1);
  return folder;
}

void supervise(const RunOptions &options) {
  for (int signal : {SIGALRM, SIGCHLD, SIGTERM})
    std::signal(signal, SIG_DFL);
  std::vector<std::string> folders;
  auto prepare = [&] {
    folders = {
        makePrivateFolder("TMPDIR", "/tmp"),
        makePrivateFolder("OMPI_MCA_btl_vader_backing_directory", "/dev/shm")};
  };
  auto cleanUp = [&](pid_t session) {
    if (session > 0)
      endSession(session);
    // LLVM's function would leave the launcher's pipes and sockets.
    for (std::error_code ignored; const std::string &folder : folders)
      if (!folder.empty())
        std::filesystem::remove_all(folder, ignored);
    for (const std::string &path :
         {options.save.getValue(), options.outputs.getValue()})
      if (!path.empty())
        runtime::removeAbandonedFiles(path);
  };
  continueInChild(prepare, cleanUp);
  setsid();
  continueInChild([] {}, [&](pid_t) { cleanUp(getpid()); });
}

} // namespace dtopt
