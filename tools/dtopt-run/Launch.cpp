// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Sets up Open MPI and the BLAS threads, and starts the ranks.

#include "Driver.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Threading.h"

#include <cstdlib>
#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

namespace dtopt {

/// More processes than this on one machine is more likely a mistake than a
/// wish.
constexpr int64_t kMaxLocalRanks = 256;

bool isInsideJob() {
  return std::getenv("OMPI_COMM_WORLD_SIZE") || std::getenv("PMI_SIZE") ||
         std::getenv("PMIX_RANK");
}

static int64_t countCores() {
  return llvm::hardware_concurrency().compute_thread_count();
}

/// Ranks share the machine's cores, and a rank that is bound has its own.
static void limitBlasThreads(int64_t worldSize) {
  int64_t neighbours = worldSize;
  if (const char *text = std::getenv("OMPI_COMM_WORLD_LOCAL_SIZE"))
    neighbours = std::max<int64_t>(std::strtoll(text, nullptr, 10), 1);
  int64_t threads = std::clamp<int64_t>(
      sysconf(_SC_NPROCESSORS_ONLN) / neighbours, 1, countCores());
  if (!isInsideJob())
    threads = std::max<int64_t>(countCores() / worldSize, 1);
  setenv("OPENBLAS_NUM_THREADS", std::to_string(threads).c_str(),
         /*replace=*/0);
}

/// The wheel has an Open MPI of its own, in the folder beside the tools'.
static std::string privateMpi(llvm::StringRef tools) {
  return (llvm::sys::path::parent_path(tools) + "/mpi").str();
}

static void prependTo(const char *variable, std::string path) {
  if (const char *others = std::getenv(variable); others && *others)
    path += std::string(":") + others;
  setenv(variable, path.c_str(), /*replace=*/1);
}

/// The wheel's ranks would load its Open MPI, which knows only one machine.
static bool preferSiteMpi(llvm::StringRef tools) {
  if (!llvm::sys::fs::exists(privateMpi(tools) + "/bin/mpiexec"))
    return true;
  void *library = dlopen("libmpi.so.40", RTLD_LAZY);
  link_map *map = nullptr;
  if (!library || dlinfo(library, RTLD_DI_LINKMAP, static_cast<void *>(&map))) {
    complain() << "a rank of your own launcher needs your Open MPI; put its "
                  "folder on LD_LIBRARY_PATH: "
               << dlerror() << "\n";
    return false;
  }
  prependTo("LD_PRELOAD", map->l_name);
  return true;
}

static std::string prepareMpiexec(llvm::StringRef tools) {
  std::string root = privateMpi(tools);
  std::string launcher = root + "/bin/mpiexec";
  if (!llvm::sys::fs::exists(launcher))
    return llvm::sys::fs::exists(DTOPT_MPIEXEC) ? DTOPT_MPIEXEC : "mpiexec";
  const std::pair<const char *, const char *> folders[] = {
      {"OPAL_PREFIX", ""},
      {"OPAL_BINDIR", "/bin"},
      {"OPAL_LIBDIR", "/lib"},
      {"OPAL_PKGLIBDIR", "/components"},
      {"OPAL_PKGDATADIR", "/share"},
      {"OPAL_SYSCONFDIR", "/etc"},
      // These keep out the plugins of any copy that the system has.
      {"OMPI_MCA_mca_base_component_path", "/components"},
      {"PMIX_MCA_mca_base_component_path", "/pmix"},
      {"HWLOC_PLUGINS_PATH", "/none"}};
  for (auto [name, folder] : folders)
    setenv(name, (root + folder).c_str(), /*replace=*/1);
  prependTo("LD_LIBRARY_PATH", root + "/lib");
  return launcher;
}

/// Open MPI, kept to this machine. The user's own OMPI_MCA_ settings win.
static std::vector<std::string> prepareLocalLauncher(llvm::StringRef tools,
                                                     int64_t worldSize) {
  const std::pair<const char *, const char *> settings[] = {
      {"OMPI_MCA_plm", "isolated"},
      {"OMPI_MCA_pml", "ob1"},
      {"OMPI_MCA_btl", "self,vader"},
      // Containers often forbid the other mechanisms, which are no faster here.
      {"OMPI_MCA_btl_vader_single_copy_mechanism", "none"},
      {"OMPI_MCA_oob_tcp_if_include", "lo"},
      {"OMPI_MCA_mpi_yield_when_idle", worldSize > countCores() ? "1" : "0"}};
  for (auto [name, value] : settings)
    setenv(name, value, /*replace=*/0);
  std::string count = std::to_string(worldSize);
  return {prepareMpiexec(tools),
          "--quiet",
          "--allow-run-as-root",
          "--oversubscribe",
          "--bind-to",
          "none",
          "--stdin",
          "none",
          "--host",
          "localhost:" + count,
          "-n",
          count};
}

void launch(const char *self, const CompiledModule &module,
            const RunOptions &options) {
  std::string tools(
      llvm::sys::path::parent_path(llvm::sys::fs::getMainExecutable(
          self, reinterpret_cast<void *>(&isInsideJob))));
  std::vector<std::string> words;
  if (!isInsideJob()) {
    if (module.worldSize > kMaxLocalRanks) {
      complain() << "the mesh has " << module.worldSize
                 << " ranks, and at most " << kMaxLocalRanks
                 << " are started on one machine; use mpirun -n "
                 << module.worldSize << " dtopt-run ...\n";
      return;
    }
    words = prepareLocalLauncher(tools, module.worldSize);
  } else if (!preferSiteMpi(tools)) {
    return;
  }
  limitBlasThreads(module.worldSize);

  words.push_back(tools + "/dtopt-rank");
  words.push_back(module.library);
  words.push_back(module.device);
  llvm::append_range(words, options.toArguments());

  std::vector<char *> argv;
  argv.reserve(words.size() + 1);
  for (std::string &word : words)
    argv.push_back(word.data());
  argv.push_back(nullptr);
  llvm::outs().flush();
  execvp(argv.front(), argv.data());
  complain() << "cannot start " << words.front() << ": "
             << llvm::errnoAsErrorCode().message() << "\n";
}

} // namespace dtopt
