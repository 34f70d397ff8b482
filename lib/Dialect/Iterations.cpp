// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The Newton-Schulz iteration, as the attributes of an op describe it.

#include "Verification.h"
#include "llvm/ADT/StringSwitch.h"

#include <cmath>

using namespace mlir;

namespace dtopt {

using Triple = std::array<double, 3>;

/// The triples that `attribute` names or lists; none if it is malformed.
static SmallVector<Triple> coefficientsOf(Attribute attribute) {
  if (auto list = dyn_cast_if_present<ArrayAttr>(attribute)) {
    SmallVector<Triple> triples;
    for (Attribute item : list) {
      auto numbers = dyn_cast<ArrayAttr>(item);
      if (!numbers || numbers.size() != 3)
        return {};
      for (auto [slot, number] : llvm::zip(triples.emplace_back(), numbers)) {
        slot = numberOf(number).value_or(NAN);
        if (!std::isfinite(slot))
          return {};
      }
    }
    return triples;
  }
  StringRef name = attribute ? valueOr<StringRef>(attribute, "") : "simple";
  if (name == "simple")
    return {{3.4445, -4.7750, 2.0315}};
  if (name == "quintic")
    return {{4.0848, -6.8946, 2.9270},
            {3.9505, -6.3029, 2.6377},
            {3.7418, -5.5913, 2.3037},
            {2.8769, -3.1427, 1.2046},
            {2.8366, -3.0525, 1.2012}};
  if (name == "polar_express")
    return {{8.2051, -22.9019, 16.4607}, {4.0664, -2.8612, 0.5184},
            {3.9096, -2.8234, 0.5250},   {3.2856, -2.4153, 0.4853},
            {2.2779, -1.6198, 0.3985},   {1.8726, -1.2307, 0.3585},
            {1.8564, -1.2132, 0.3568},   {1.8750, -1.2500, 0.3750}};
  return {};
}

bool areCoefficients(Attribute value) { return !coefficientsOf(value).empty(); }

template <typename Op>
static Orthogonalization iterationOf(Op op) {
  SmallVector<Triple> triples = coefficientsOf(op.getCoefficients());
  triples.resize(op.getSteps(), Triple(triples.back()));
  TypeAttr type = op.getIterationType();
  return {.coefficients = std::move(triples),
          .eps = op.getEps(),
          .iterationType = type ? type.getValue() : Type()};
}

template <typename Op>
static Orthogonalization scaledIterationOf(Op op) {
  using Scale = Orthogonalization::Scale;
  Orthogonalization iteration = iterationOf(op);
  iteration.scale = llvm::StringSwitch<Scale>(op.getScale())
                        .Case("spectral", Scale::Spectral)
                        .Case("match_adamw", Scale::MatchAdamW)
                        .Default(Scale::Aspect);
  iteration.extraScale = op.getExtraScale();
  iteration.inputMajor = op.getInputMajor();
  return iteration;
}

std::optional<Orthogonalization> MuonOp::getOrthogonalization() {
  return scaledIterationOf(*this);
}

Orthogonalization NorMuonOp::getIteration() { return scaledIterationOf(*this); }

Orthogonalization OrthogonalizeOp::getIteration() { return iterationOf(*this); }

} // namespace dtopt
