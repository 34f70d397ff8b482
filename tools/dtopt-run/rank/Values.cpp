// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Converts, parses, generates and hashes the elements of any type.

#include "Values.h"

#include "World.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/xxhash.h"

#include <span>
#include <sstream>
#include <utility>

namespace dtopt {

using PowerOfTwo = Float8<DTOPT_F8E8M0FNU>;

template <typename From, typename To>
static To convertOne(From value, To present, Merge merge) {
  if constexpr (!std::is_integral_v<To>) {
    auto wide = static_cast<double>(value);
    // Gradients may overflow, which is what a skipped step is for.
    if (merge == Merge::Add)
      return static_cast<To>(static_cast<double>(present) + wide);
    auto narrow = static_cast<To>(wide);
    if (std::isfinite(wide) && !std::isfinite(static_cast<double>(narrow)))
      refuse(wide <= 0 && std::is_same_v<To, PowerOfTwo>
                 ? "an f8E8M0FNU must be above 0"
                 : "a value is too large for the type that is needed");
    return narrow;
  } else if constexpr (!std::is_integral_v<From>) {
    refuse("it holds floats where integers are needed");
  } else {
    auto narrow = static_cast<To>(value); // NOLINT(*-signed-char-misuse)
    if (std::cmp_not_equal(+value, +narrow) ||
        (std::is_same_v<To, Boolean> && narrow > 1))
      refuse(std::to_string(+value) + " does not fit the type that is needed");
    return narrow;
  }
}

void convert(const void *from, dtopt_dtype fromType, void *to,
             dtopt_dtype toType, int64_t count, Merge merge) {
  visitElement(fromType, [&]<typename From>() {
    visitElement(toType, [&]<typename To>() {
      const auto *source = static_cast<const From *>(from);
      for (To &element : std::span(static_cast<To *>(to), count))
        element = convertOne(*source++, element, merge);
    });
  });
}

void fillFromText(TensorView tensor, llvm::StringRef text) {
  dtopt_dtype type = tensor.type.type;
  double real = 0;
  int64_t integer = text == "true" ? 1 : 0;
  uint64_t natural = 0;
  bool isNatural = !text.getAsInteger(10, natural);
  if (isFloat(type) ? text.getAsDouble(real)
                    : !isNatural && text != "true" && text != "false" &&
                          text.getAsInteger(10, integer))
    refuse("'" + text + "' is not " +
           (isFloat(type) ? "a number" : "an integer, true or false"));
  using Number = std::pair<const void *, dtopt_dtype>;
  auto [number, numberType] = isFloat(type) ? Number(&real, DTOPT_F64)
                              : isNatural   ? Number(&natural, DTOPT_UI64)
                                            : Number(&integer, DTOPT_I64);
  for (int64_t index = 0; index < tensor.type.elements; ++index)
    convert(number, numberType, elementAt(tensor.data, type, index), type, 1,
            Merge::Replace);
}

void fillRandomly(TensorView tensor, uint64_t seed, float low, float high,
                  Merge merge) {
  if (tensor.type.type == DTOPT_F8E8M0FNU)
    low = std::max(low, high / 256);
  visitElement(tensor.type.type, [&]<typename T>() {
    // A linear congruential generator, of whose state only the top bits are
    // used.
    uint64_t state = seed;
    for (T &element :
         std::span(static_cast<T *>(tensor.data), tensor.type.elements)) {
      state = state * 6364136223846793005U + 1442695040888963407U;
      if constexpr (std::is_integral_v<T>) {
        element = static_cast<T>(state >> 63);
      } else {
        float unit =
            static_cast<float>(static_cast<int32_t>(state >> 40)) * 0x1p-24F;
        element = convertOne(low + (high - low) * unit, element, merge);
      }
    }
  });
}

std::string firstElementAsText(TensorView tensor) {
  return visitElement(tensor.type.type, [&]<typename T>() -> std::string {
    T value = *static_cast<const T *>(tensor.data);
    std::ostringstream text;
    text << +static_cast<Widened<T>>(value);
    return text.str();
  });
}

uint64_t digest(llvm::StringRef bytes, uint64_t salt) {
  const uint64_t both[] = {llvm::xxh3_64bits(bytes), salt};
  return llvm::xxh3_64bits(
      llvm::StringRef(reinterpret_cast<const char *>(both), sizeof(both)));
}

HostCopy::HostCopy(const dtopt_device &device, TensorView original)
    : view(original), device(device), original(original.data) {
  if (device.kind == DTOPT_DEVICE_CPU || view.type.elements == 0)
    return;
  size_t bytes = view.bytes().size();
  storage.resize(bytes / sizeof(int64_t) + 1);
  view.data = storage.data();
  require(device.copy_to_host(device.self, view.data, original.data, bytes));
}

void HostCopy::writeBack() const {
  if (!storage.empty())
    require(device.copy_from_host(device.self, original, view.data,
                                  view.bytes().size()));
}

std::vector<const dtopt_param *> paramsOf(const dtopt_job *job) {
  std::vector<const dtopt_param *> params;
  while (const dtopt_param *param = dtopt_job_param(job, params.size()))
    params.push_back(param);
  return params;
}

} // namespace dtopt
