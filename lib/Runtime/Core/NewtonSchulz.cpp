#include "NewtonSchulz.h"

#include "Error.h"
#include "dtopt/Support/Alignment.h"
#include "dtopt/Support/Elements.h"

#include <algorithm>

namespace dtopt::runtime {

void *NewtonSchulz::run(const dtopt_device &device, MatrixShape shape,
                        int64_t batch, void *workspace) const {
  // A tall X is never transposed: its products are.
  bool isWide = shape[0] <= shape[1];
  auto [side, length] = std::ranges::minmax(shape);
  int64_t bytes = alignBuffer(batch * side * length * sizeOf(type));
  char *x = static_cast<char *>(workspace), *next = x + bytes;
  char *gram = next + bytes;
  char *polynomial = gram + alignBuffer(batch * side * side * sizeOf(type));
  auto multiply = [&](dtopt_product product) {
    product.batch = batch;
    product.type = type;
    product.precision = precision;
    check(device.multiply(device.self, &product));
  };

  for (size_t first = 0; first < coefficients.size(); first += 3) {
    // A = XXᵀ
    multiply({.rows = side,
              .columns = side,
              .inner = length,
              .left = x,
              .right = x,
              .result = gram,
              .transposes_left = isWide ? 0 : 1,
              .transposes_right = isWide ? 1 : 0,
              .is_symmetric = 1,
              .alpha = 1});
    // B = bA + cA²
    multiply({.rows = side,
              .columns = side,
              .inner = side,
              .left = gram,
              .right = gram,
              .addend = gram,
              .result = polynomial,
              .transposes_right = 1,
              .is_symmetric = 1,
              .alpha = coefficients[first + 2],
              .beta = coefficients[first + 1]});
    // X = aX + BX
    multiply({.rows = shape[0],
              .columns = shape[1],
              .inner = side,
              .left = isWide ? polynomial : x,
              .right = isWide ? x : polynomial,
              .addend = x,
              .result = next,
              .alpha = 1,
              .beta = coefficients[first]});
    std::swap(x, next);
  }
  return x;
}

} // namespace dtopt::runtime
