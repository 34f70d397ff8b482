// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Words the finding for a value that must be equal across ranks and may not be.

#include "Finding.h"

using namespace mlir;

namespace dtopt {

std::optional<Finding> blameDivergence(Location loc, const std::string &subject,
                                       ArrayRef<const Term *> values) {
  const Term *culprit = nullptr;
  for (const Term *term : subterms(values))
    if (term->kind == Term::Kind::Source &&
        term->divergence > (culprit ? culprit->divergence : Divergence::Same))
      culprit = term;
  if (!culprit)
    return std::nullopt;
  if (culprit->divergence == Divergence::Unknown)
    return Finding(DiagId::Unproven, loc,
                   subject + " depends on a value that the verifier cannot "
                             "show to be equal on the ranks that take part")
        .note(culprit->origin, "it comes from here; dtopt.uniform on an op "
                               "promises that its results are equal")
        .dependsOn(values);
  Finding finding(
      DiagId::DivergentControl, loc,
      subject +
          " depends on a value that can differ among the ranks that take part");
  finding.note(culprit->origin,
               culprit->divergence == Divergence::PerInstance
                   ? "this is equal only within one instance of its group; "
                     "reduce it over the other ranks too"
                   : "it comes from here; agree on it with an all_reduce, or "
                     "promise one value with {dtopt.uniform = \"name\"}");
  // The value of a single instance is not a cause of disagreement.
  finding.isRootCause =
      culprit->divergence == Divergence::PerRank ||
      llvm::any_of(leaves(values, Term::Kind::Source), [&](const Term *other) {
        return other != culprit && other->tag == culprit->tag;
      });
  return finding.dependsOn(values);
}

} // namespace dtopt
