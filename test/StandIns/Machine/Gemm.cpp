#include "Machine/Gemm.h"

#include "Machine/Device.h"

#include <algorithm>
#include <cblas.h>
#include <limits>

namespace dtopt::standin {
namespace {

/// An operand with its extents as they are in memory.
struct Stored : Gemm::Operand {
  Stored(const Gemm::Operand &operand, int64_t height, int64_t width)
      : Operand(operand), rows(isTransposed ? width : height),
        columns(isTransposed ? height : width) {}

  Address columnAt(int64_t matrix, int64_t column) const {
    return address + (matrix * stride + column * leading) * sizeOf(type);
  }

  /// Calls `visitor(elements, column)` for each column of a matrix.
  template <typename Visitor>
  void forEachColumn(int64_t matrix, const Visitor &visitor) const {
    auto visitAs = [&]<typename T>(T) {
      for (int64_t column = 0; column < columns; ++column)
        visitor(elementsAt<T>(columnAt(matrix, column), rows), column);
    };
    if (type == Type::F16)
      visitAs(Half{});
    else if (type == Type::BF16)
      visitAs(BFloat16{});
    else if (type == Type::F32)
      visitAs(float{});
    else
      visitAs(double{});
  }

  int64_t rows, columns;
};

/// The gaps between columns are left out, since other work may use them.
void addAccesses(const Stored &operand, int64_t batch, bool isWrite,
                 Accesses &accesses) {
  if (operand.leading < std::max<int64_t>(operand.rows, 1))
    fail("leading dimension ", operand.leading, " is less than the extent ",
         operand.rows);
  if (operand.stride < 0)
    fail("negative stride between matrices");
  if (!operand.rows || !operand.columns || !batch)
    return;
  uint64_t size = operand.rows * sizeOf(operand.type);
  Address last = operand.columnAt(batch - 1, operand.columns - 1);
  checkAccess(reads(operand.address, last + size - operand.address),
              currentDevice());
  checkAlignment(operand.address, sizeOf(operand.type));
  accesses.push_back({operand.address, 0, isWrite});
  for (int64_t matrix = 0; matrix < batch; ++matrix)
    for (int64_t column = 0; column < operand.columns; ++column) {
      Address begin = operand.columnAt(matrix, column);
      if (accesses.back().end() == begin)
        accesses.back().size += size;
      else
        accesses.push_back({begin, size, isWrite});
    }
}

template <typename Wide>
std::vector<Wide> load(const Stored &operand, int64_t matrix) {
  std::vector<Wide> dense(operand.rows * operand.columns);
  operand.forEachColumn(matrix, [&](const auto *elements, int64_t column) {
    for (int64_t row = 0; row < operand.rows; ++row)
      dense[column * operand.rows + row] = static_cast<Wide>(elements[row]);
  });
  return dense;
}

void roundToFloats(std::vector<float> &values, int bits) {
  uint32_t unit = 1U << (24 - bits);
  for (float &value : values)
    if (std::isfinite(value))
      value = std::bit_cast<float>((std::bit_cast<uint32_t>(value) + unit / 2) &
                                   ~(unit - 1));
}

/// What is not finite becomes the largest integer.
void roundToIntegers(std::vector<float> &values, int bits) {
  float largest = std::numeric_limits<float>::min();
  for (float value : values)
    if (std::isfinite(value))
      largest = std::max(largest, std::abs(value));
  double unit = largest / (std::ldexp(1.0, bits - 1) - 1);
  for (float &value : values)
    value = std::isfinite(value)
                ? static_cast<float>(std::nearbyint(value / unit) * unit)
                : largest;
}

template <typename Wide, typename Blas>
void multiply(const Gemm &gemm, const Blas &blasGemm) {
  Stored a(gemm.a, gemm.m, gemm.k), b(gemm.b, gemm.k, gemm.n),
      c(gemm.c, gemm.m, gemm.n),
      addend(gemm.addend.value_or(gemm.c), gemm.m, gemm.n);
  const float *bias = elementsAt<float>(gemm.bias, gemm.bias ? gemm.m : 0);
  for (int64_t matrix = 0; matrix < gemm.batch; ++matrix) {
    std::vector<Wide> left = load<Wide>(a, matrix);
    std::vector<Wide> right = load<Wide>(b, matrix);
    if constexpr (std::is_same_v<Wide, float>)
      for (std::vector<float> *operand : {&left, &right}) {
        if (gemm.integerBits != 0)
          roundToIntegers(*operand, gemm.integerBits);
        else
          roundToFloats(*operand, gemm.floatBits);
      }
    std::vector<Wide> result = gemm.beta != 0
                                   ? load<Wide>(addend, matrix)
                                   : std::vector<Wide>(gemm.m * gemm.n);
    blasGemm(CblasColMajor, a.isTransposed ? CblasTrans : CblasNoTrans,
             b.isTransposed ? CblasTrans : CblasNoTrans, gemm.m, gemm.n, gemm.k,
             gemm.alpha, left.data(), std::max<int64_t>(a.rows, 1),
             right.data(), std::max<int64_t>(b.rows, 1), gemm.beta,
             result.data(), gemm.m);
    c.forEachColumn(matrix, [&]<typename T>(T *elements, int64_t column) {
      for (int64_t row = 0; row < gemm.m; ++row) {
        Wide value = result[column * gemm.m + row];
        elements[row] = static_cast<T>(bias ? value + bias[row] : value);
      }
    });
  }
}

} // namespace

Work workOf(const Gemm &gemm) {
  if (std::min({gemm.m, gemm.n, gemm.k, gemm.batch}) < 0)
    fail("negative extent of a matrix product");
  Accesses accesses;
  addAccesses({gemm.a, gemm.m, gemm.k}, gemm.batch, false, accesses);
  addAccesses({gemm.b, gemm.k, gemm.n}, gemm.batch, false, accesses);
  addAccesses({gemm.c, gemm.m, gemm.n}, gemm.batch, true, accesses);
  if (gemm.addend)
    addAccesses({*gemm.addend, gemm.m, gemm.n}, gemm.batch, false, accesses);
  if (gemm.bias)
    accesses.push_back(reads(gemm.bias, gemm.m * sizeof(float)));
  if (hasConflict(accesses))
    fail("overlap of a matrix product's result with an operand or with itself");
  return localWork(std::move(accesses), [gemm] {
    if (!gemm.m || !gemm.n)
      return;
    // Ranks outnumber cores.
    openblas_set_num_threads(1);
    if (gemm.c.type == Type::F64)
      multiply<double>(gemm, cblas_dgemm);
    else
      multiply<float>(gemm, cblas_sgemm);
  });
}

} // namespace dtopt::standin
