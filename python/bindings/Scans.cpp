// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Norms and identity checks that would be too slow in Python at every step.

#include "Scans.h"

#include <nanobind/stl/vector.h>

#include <array>
#include <cmath>
#include <numeric>

namespace dtopt::python {

namespace nb = nanobind;

#ifdef __x86_64__
[[gnu::target_clones("avx2", "default")]]
#endif
static double normOf(const float *values, size_t count) {
  // Sums that do not wait for each other, so that they fill vectors.
  std::array<double, 16> sums = {};
  size_t whole = count - count % sums.size();
  for (size_t first = 0; first < whole; first += sums.size())
    for (size_t lane = 0; lane < sums.size(); ++lane)
      sums[lane] += double{values[first + lane]} * values[first + lane];
  for (size_t index = whole; index < count; ++index)
    sums[index - whole] += double{values[index]} * values[index];
  return std::sqrt(std::accumulate(sums.begin(), sums.end(), 0.0));
}

static std::vector<double> norms(const std::vector<uintptr_t> &addresses,
                                 const std::vector<size_t> &sizes) {
  if (addresses.size() != sizes.size())
    throw nb::value_error("give one size for each address");
  std::vector<double> found(sizes.size());
  for (size_t index = 0; index < found.size(); ++index)
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    found[index] = normOf(reinterpret_cast<const float *>(addresses[index]),
                          sizes[index] / sizeof(float));
  return found;
}

/// It never touches a value, as Python would to count the reference.
static bool holdsValues(const nb::dict &entries, const nb::list &values) {
  Py_ssize_t seen = 0, count = PyList_Size(values.ptr());
  PyObject *entry = nullptr, *value = nullptr;
  for (Py_ssize_t outer = 0;
       PyDict_Next(entries.ptr(), &outer, nullptr, &entry) != 0;) {
    if (!PyDict_Check(entry))
      return false;
    for (Py_ssize_t inner = 0; PyDict_Next(entry, &inner, nullptr, &value) != 0;
         ++seen)
      if (seen == count || value != PyList_GetItem(values.ptr(), seen))
        return false;
  }
  return seen == count;
}

void bindScans(nb::module_ &module) {
  module.def("norms", norms);
  module.def("holds_values", holdsValues);
}

} // namespace dtopt::python
