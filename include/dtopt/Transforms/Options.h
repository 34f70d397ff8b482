// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The types of the passes' options. LLVM prints a bad value's error straight to
// standard error. These send it to the caller, with its diagnostic ID.

#ifndef DTOPT_TRANSFORMS_OPTIONS_H
#define DTOPT_TRANSFORMS_OPTIONS_H

#include "dtopt/Analysis/Choices.h"
#include "mlir/Pass/Pass.h"

namespace dtopt {

/// An amount of memory, if one is given.
struct Mebibytes {
  std::optional<double> amount;
};

llvm::raw_ostream &operator<<(llvm::raw_ostream &out, const Mebibytes &size);

using OptionErrorHandler =
    llvm::function_ref<mlir::LogicalResult(const llvm::Twine &)>;

/// What a pass with such options overrides Pass::initializeOptions with.
mlir::LogicalResult parseOptions(mlir::Pass &pass, llvm::StringRef text,
                                 OptionErrorHandler onError);

} // namespace dtopt

namespace llvm::cl {

template <>
class parser<dtopt::Mebibytes> : public basic_parser<dtopt::Mebibytes> {
public:
  using basic_parser::basic_parser;

  static bool parse(Option &option, StringRef, StringRef text,
                    dtopt::Mebibytes &size);
  StringRef getValueName() const override { return "number"; }
  void printOptionDiff(const Option &option, const dtopt::Mebibytes &,
                       const OptVal &, size_t width) const {
    printOptionNoValue(option, width);
  }
};

template <>
bool parser<dtopt::TargetKind>::parse(Option &, StringRef, StringRef,
                                      dtopt::TargetKind &);
template <>
bool parser<dtopt::PartitionKind>::parse(Option &, StringRef, StringRef,
                                         dtopt::PartitionKind &);
template <>
bool parser<dtopt::IterationForm>::parse(Option &, StringRef, StringRef,
                                         dtopt::IterationForm &);
template <>
bool parser<dtopt::Stage>::parse(Option &, StringRef, StringRef,
                                 dtopt::Stage &);

} // namespace llvm::cl

#endif // DTOPT_TRANSFORMS_OPTIONS_H
