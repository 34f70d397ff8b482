// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Gives the verifier one form of input, whichever dialects a module uses.

#ifndef DTOPT_LIB_ANALYSIS_IMPORT_IMPORTEDMODULE_H
#define DTOPT_LIB_ANALYSIS_IMPORT_IMPORTEDMODULE_H

#include "dtopt/Analysis/CommunicationVerifier.h"
#include "dtopt/Dialect/ModuleInfo.h"

namespace dtopt {

/// A module as the verifier reads it: itself, or a rewritten copy if it has
/// other compilers' forms.
class ImportedModule {
public:
  explicit ImportedModule(VerifierInput input);

  /// Null, after an error, for malformed ops or declarations that disagree.
  const ModuleInfo *getModuleInfo() const {
    return copy ? moduleInfo.get() : input.moduleInfo;
  }
  /// Whether nobody has stated the size of the mesh.
  bool isSizeGuessed() const { return isGuessed; }
  /// The same about the input's ops and groups.
  Observations translate(Observations seen) const;

private:
  VerifierInput input;
  mlir::OwningOpRef<mlir::ModuleOp> copy;
  std::unique_ptr<ModuleInfo> moduleInfo;
  /// For the copy's ops that communicate, unless they stand for foreign ones.
  llvm::DenseMap<mlir::Operation *, mlir::Operation *> originals;
  bool isGuessed = false;
};

} // namespace dtopt

#endif // DTOPT_LIB_ANALYSIS_IMPORT_IMPORTEDMODULE_H
