// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// ld.lld, for ELF only.

#include "lld/Common/Driver.h"
#include "llvm/Support/InitLLVM.h"

#include <vector>

LLD_HAS_DRIVER(elf)

extern "C" int dtopt_lld_main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  std::vector<const char *> arguments(argv, argv + argc);
  return lld::lldMain(arguments, llvm::outs(), llvm::errs(),
                      {{lld::Gnu, &lld::elf::link}})
      .retCode;
}
