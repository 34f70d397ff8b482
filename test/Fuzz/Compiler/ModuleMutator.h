#ifndef DTOPT_TEST_FUZZ_COMPILER_MODULEMUTATOR_H
#define DTOPT_TEST_FUZZ_COMPILER_MODULEMUTATOR_H

#include "Harness.h"

namespace dtopt::fuzz {

/// Changes a token, a type, an attribute or a statement, such that the text
/// mostly still parses.
std::string mutateModule(llvm::StringRef text, Dice &dice);

} // namespace dtopt::fuzz

#endif // DTOPT_TEST_FUZZ_COMPILER_MODULEMUTATOR_H
