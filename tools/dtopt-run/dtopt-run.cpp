// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The tool that compiles a module and runs it on its ranks.

#include "Driver.h"
#include "llvm/Support/InitLLVM.h"

namespace cl = llvm::cl;

extern "C" int dtopt_run_main(int argc, char **argv) {
  dtopt::RunOptions options;
  cl::opt<std::string> file(cl::Positional, cl::Required,
                            cl::cat(options.category),
                            cl::desc("<module.mlir>"));
  cl::opt<std::string> pipeline("pipeline", cl::cat(options.category),
                                cl::value_desc("options"),
                                cl::desc("Options of --dtopt-pipeline, such as "
                                         "'partition=size comm-buffer-mb=8'"));
  cl::HideUnrelatedOptions(options.category);
  cl::ParseCommandLineOptions(argc, argv,
                              "Compiles a module and runs it on its ranks\n");
  if (!dtopt::isInsideJob())
    dtopt::supervise(options);
  llvm::InitLLVM init(argc, argv);
  if (auto module = dtopt::compile(file, pipeline, options))
    dtopt::launch(argv[0], *module, options);
  return EXIT_FAILURE;
}
