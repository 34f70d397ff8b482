// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Makes users' names safe as symbols in generated code.

#ifndef DTOPT_SUPPORT_IDENTIFIER_H
#define DTOPT_SUPPORT_IDENTIFIER_H

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/Twine.h"

#include <algorithm>

namespace dtopt {

/// `name` with only what C, PTX and the linker all allow in one.
inline std::string toIdentifier(const llvm::Twine &name) {
  std::string text = name.str();
  std::ranges::replace_if(
      text, [](char letter) { return !llvm::isAlnum(letter); }, '_');
  return text;
}

} // namespace dtopt

#endif // DTOPT_SUPPORT_IDENTIFIER_H
