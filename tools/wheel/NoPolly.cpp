// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Debian's LLVM asks for Polly in link-time optimization, which dtopt never
// starts.

#include "llvm/Plugins/PassPlugin.h"

llvm::PassPluginLibraryInfo getPollyPluginInfo() {
  return {LLVM_PLUGIN_API_VERSION, "Polly", "", [](llvm::PassBuilder &) {}};
}
