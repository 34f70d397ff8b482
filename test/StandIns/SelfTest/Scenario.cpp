#include "Scenario.h"

#include <csignal>
#include <set>
#include <sys/wait.h>
#include <unistd.h>

namespace dtopt::standin::test {

void unexpected(const char *condition, int line) {
  std::fprintf(stderr, "line %d: expected %s\n", line, condition);
  std::exit(2);
}

int runRanks(int ranks, const std::function<void(Process)> &body) {
  std::set<pid_t> running;
  for (int rank = 0; rank < ranks; ++rank) {
    pid_t child = fork();
    EXPECT(child >= 0);
    if (child == 0) {
      body({rank, ranks});
      std::exit(0);
    }
    running.insert(child);
  }
  int status = 0;
  while (status == 0 && !running.empty())
    running.erase(wait(&status));
  for (pid_t child : running) {
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
  }
  if (WIFSIGNALED(status))
    std::fprintf(stderr, "ended by signal %d\n", WTERMSIG(status));
  return status != 0;
}

} // namespace dtopt::standin::test
