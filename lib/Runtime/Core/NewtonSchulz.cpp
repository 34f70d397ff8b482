// A step is X = PX, where P = aI + Z, Z = bG + cG² and G = XXᵀ. The next Gram
// matrix is then PGP, so a run of steps can stay among square matrices and
// apply the product Q of its Ps to X just once. All these are polynomials in
// the run's first G: they commute, and their products are symmetric.

#include "NewtonSchulz.h"

#include "Error.h"
#include "dtopt/Support/Alignment.h"
#include "dtopt/Support/Elements.h"

#include <utility>

namespace dtopt::runtime {
namespace {

using Steps = std::span<const std::array<double, 3>>;

class Iteration {
public:
  Iteration(const NewtonSchulz &method, Backend &backend, Operand operand,
            int64_t batch, void *workspace)
      : x(method.placesIn(workspace, operand, batch)), method(method),
        backend(backend), operand(operand), side(operand.side()), batch(batch) {
    int64_t bytes = alignBuffer(batch * side * side * sizeOf(method.type));
    char *next =
        2 * (static_cast<char *>(x.free) - static_cast<char *>(x.full)) +
        static_cast<char *>(workspace);
    // Runs of one step use only the first two.
    for (void **square : {&gram, &polynomial, &product, &spare})
      *square = std::exchange(next, next + bytes);
  }

  void run(Steps steps) {
    makeGram();
    if (steps.size() == 1) {
      makePolynomial(steps.front());
      apply(polynomial, steps.front()[0]);
      return;
    }
    for (const auto &step : steps) {
      double a = step[0];
      makePolynomial(step);
      if (&step != &steps.back()) {
        multiplyByStep(spare, gram, a, /*fromLeft=*/false);
        multiplyByStep(gram, spare, a, /*fromLeft=*/true);
      }
      if (&step == &steps.front()) {
        check(backend.device.add_to_diagonal(backend.device.self, polynomial,
                                             batch, side, a, method.type,
                                             method.precision));
        std::swap(product, polynomial);
      } else {
        multiplyByStep(spare, product, a, /*fromLeft=*/operand.isWide);
        std::swap(product, spare);
      }
    }
    apply(product, 0);
  }

  NewtonSchulz::Places x;

private:
  void multiply(dtopt_product request) const {
    request.batch = batch;
    request.type = method.type;
    request.precision = method.precision;
    check(backend.device.multiply(backend.device.self, &request));
  }

  /// A tall X is never transposed: its products are.
  void makeGram() const {
    multiply({.rows = side,
              .columns = side,
              .inner = operand.elements() / side,
              .left = x.full,
              .right = x.full,
              .result = gram,
              .transposes_left = operand.isWide ? 0 : 1,
              .transposes_right = operand.isWide ? 1 : 0,
              .is_symmetric = 1,
              .alpha = 1,
              .has_symmetric_result = 1});
    if (method.team)
      backend.sum(method.team, gram, method.type, batch * side * side);
  }

  void makePolynomial(const std::array<double, 3> &step) const {
    multiply({.rows = side,
              .columns = side,
              .inner = side,
              .left = gram,
              .right = gram,
              .addend = gram,
              .result = polynomial,
              .transposes_left = 1,
              .is_symmetric = 1,
              .alpha = step[2],
              .beta = step[1],
              .has_symmetric_result = 1});
  }

  /// Multiplies by P without making it, as its diagonal would swallow digits.
  /// Rounded matrices no longer commute, so the side matters to the error.
  void multiplyByStep(void *result, const void *square, double a,
                      bool fromLeft) const {
    multiply({.rows = side,
              .columns = side,
              .inner = side,
              .left = fromLeft ? polynomial : square,
              .right = fromLeft ? square : polynomial,
              .addend = square,
              .result = result,
              .alpha = 1,
              .beta = a,
              .has_symmetric_result = 1});
  }

  /// X = (aI + square) X
  void apply(const void *square, double a) {
    multiply({.rows = operand.shape[0],
              .columns = operand.shape[1],
              .inner = side,
              .left = operand.isWide ? square : x.full,
              .right = operand.isWide ? x.full : square,
              .addend = a == 0 ? nullptr : x.full,
              .result = x.free,
              .alpha = 1,
              .beta = a});
    std::swap(x.full, x.free);
  }

  const NewtonSchulz &method;
  Backend &backend;
  Operand operand;
  int64_t side, batch;
  /// G, Z and Q.
  void *gram = nullptr, *polynomial = nullptr, *product = nullptr,
       *spare = nullptr;
};

} // namespace

NewtonSchulz::Places NewtonSchulz::placesIn(void *workspace, Operand operand,
                                            int64_t batch) const {
  return {workspace,
          static_cast<char *>(workspace) +
              alignBuffer(batch * operand.elements() * sizeOf(type))};
}

NewtonSchulz::Places NewtonSchulz::run(Backend &backend, Operand operand,
                                       int64_t batch, void *workspace) const {
  Iteration iteration(*this, backend, operand, batch, workspace);
  const dtopt_device &device = backend.device;
  bool canMakeRuns = DTOPT_APPENDED(device, add_to_diagonal) != nullptr;
  Steps rest = coefficients;
  for (size_t run = 0; !rest.empty(); ++run) {
    size_t count = canMakeRuns ? runs[run] : 1;
    iteration.run(rest.first(count));
    rest = rest.subspan(count);
  }
  return iteration.x;
}

} // namespace dtopt::runtime
