// Proves that a module's programs cannot hang. docs/verifier.md gives the model
// and the argument.

#ifndef DTOPT_ANALYSIS_COMMUNICATIONVERIFIER_H
#define DTOPT_ANALYSIS_COMMUNICATIONVERIFIER_H

#include "llvm/Support/LogicalResult.h"

namespace dtopt {

class Model;

struct VerifierOptions {
  bool unprovenIsError = true;
  bool launchOrderIsError = false;
};

/// Reports the first fault of each program. Fails if any is an error.
llvm::LogicalResult verifyCommunication(const Model &model,
                                        VerifierOptions options);

} // namespace dtopt

#endif // DTOPT_ANALYSIS_COMMUNICATIONVERIFIER_H
