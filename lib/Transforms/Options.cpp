// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Parses enum and size options, and reports a bad value as [bad-option].

#include "dtopt/Transforms/Options.h"

#include "dtopt/Dialect/Diagnostics.h"
#include "llvm/ADT/StringExtras.h"

#include <charconv>

using namespace mlir;

namespace dtopt {

/// The error that an option's parser has found. MLIR gives it no way to tell
/// its caller.
static std::string &optionError() {
  thread_local std::string message;
  return message;
}

/// Like LLVM's parsers, it gives true for an error.
template <typename Info, typename Enum>
static bool parseEnum(const llvm::cl::Option &option, ArrayRef<Info> values,
                      StringRef text, Enum &result) {
  SmallVector<StringRef> names;
  for (const Info &value : values) {
    if (value.Name == text) {
      result = value.V.getValue();
      return false;
    }
    if (!value.Name.empty())
      names.push_back(value.Name);
  }
  optionError() = ("there is no " + option.ArgStr + " '" + text +
                   "'; choose one of " + llvm::join(names, ", "))
                      .str();
  return true;
}

raw_ostream &operator<<(raw_ostream &out, const Mebibytes &size) {
  if (!size.amount)
    return out;
  // Not with printf, which follows the host's locale.
  char text[32];
  return out << std::string(
             text, std::to_chars(text, std::end(text), *size.amount).ptr);
}

LogicalResult parseOptions(Pass &pass, StringRef text,
                           OptionErrorHandler onError) {
  optionError().clear();
  return pass.Pass::initializeOptions(text, [&](const Twine &message) {
    if (optionError().empty())
      return onError(message);
    return onError("[" + nameOfDiagId(DiagId::BadOption) + "] " +
                   optionError());
  });
}

} // namespace dtopt

namespace llvm::cl {

bool parser<dtopt::Mebibytes>::parse(Option &option, StringRef, StringRef text,
                                     dtopt::Mebibytes &size) {
  if (text.empty() || !text.getAsDouble(size.amount.emplace()))
    return false;
  dtopt::optionError() =
      (option.ArgStr + " is a number of MiB, not '" + text + "'").str();
  return true;
}

template <>
bool parser<dtopt::TargetKind>::parse(Option &option, StringRef, StringRef text,
                                      dtopt::TargetKind &result) {
  return dtopt::parseEnum(option, ArrayRef(Values), text, result);
}

template <>
bool parser<dtopt::PartitionKind>::parse(Option &option, StringRef,
                                         StringRef text,
                                         dtopt::PartitionKind &result) {
  return dtopt::parseEnum(option, ArrayRef(Values), text, result);
}

template <>
bool parser<dtopt::IterationForm>::parse(Option &option, StringRef,
                                         StringRef text,
                                         dtopt::IterationForm &result) {
  return dtopt::parseEnum(option, ArrayRef(Values), text, result);
}

template <>
bool parser<dtopt::Stage>::parse(Option &option, StringRef, StringRef text,
                                 dtopt::Stage &result) {
  return dtopt::parseEnum(option, ArrayRef(Values), text, result);
}

} // namespace llvm::cl
