// How the XDNN kernels are launched.

#ifndef DTOPT_TEST_STANDINS_XPU_LAUNCH_H
#define DTOPT_TEST_STANDINS_XPU_LAUNCH_H

#include "Xpu/Xre.h"

#include "xpu/xdnn.h"

#include <span>

namespace dtopt::standin::xpu {

using baidu::xpu::api::Context;

/// A kernel's argument in device memory. It is written unless `T` is const.
template <typename T>
struct Array {
  Access access() const {
    if (count <= 0 || count >> 48)
      fail("an XDNN kernel got a length of ", count);
    checkAlignment(addressOf(pointer), sizeof(T));
    return {addressOf(pointer), count * sizeof(T), !std::is_const_v<T>};
  }
  /// For the time when the kernel runs.
  std::span<T> elements() const {
    return {elementsAt<T>(addressOf(pointer), count),
            static_cast<size_t>(count)};
  }

  T *pointer;
  int64_t count;
};
template <typename T>
Array(T *, int64_t) -> Array<T>;

/// Puts the result of `prepare` on the stream of `context`.
int launch(std::string_view function, Context *context,
           const std::string &arguments, const std::function<Work()> &prepare);

enum class InPlace { Refused, Allowed };

/// If that is allowed, a result may be exactly where an operand is.
void checkOverlaps(const Accesses &accesses, InPlace inPlace);

/// Launches `kernel`, which gets the elements of each of `arrays`.
template <typename Kernel, typename... T>
int launch(std::string_view function, Context *context,
           const std::string &arguments, InPlace inPlace, Kernel kernel,
           Array<T>... arrays) {
  return launch(function, context, arguments, [&] {
    Accesses accesses{arrays.access()...};
    checkOverlaps(accesses, inPlace);
    return localWork(accesses, [=] { kernel(arrays.elements()...); });
  });
}

} // namespace dtopt::standin::xpu

#endif // DTOPT_TEST_STANDINS_XPU_LAUNCH_H
