#include "Machine/Numbers.h"

#include <algorithm>
#include <span>

namespace dtopt::standin {
namespace {

template <typename Visitor>
auto visitType(Type type, const Visitor &visitor) {
  switch (type) {
  case Type::I8:
    return visitor(int8_t{});
  case Type::U8:
    return visitor(uint8_t{});
  case Type::I32:
    return visitor(int32_t{});
  case Type::U32:
    return visitor(uint32_t{});
  case Type::I64:
    return visitor(int64_t{});
  case Type::U64:
    return visitor(uint64_t{});
  case Type::F16:
    return visitor(Half{});
  case Type::BF16:
    return visitor(BFloat16{});
  case Type::F32:
    return visitor(float{});
  default:
    return visitor(double{});
  }
}

template <std::integral T>
T combine(T left, T right, Reduction reduction) {
  if (reduction == Reduction::Min)
    return std::min(left, right);
  if (reduction == Reduction::Max)
    return std::max(left, right);
  // Unsigned, so that an overflow wraps.
  auto a = static_cast<std::make_unsigned_t<T>>(left);
  auto b = static_cast<std::make_unsigned_t<T>>(right);
  return static_cast<T>(reduction == Reduction::Product ? a * b : a + b);
}

template <typename T>
T combine(T left, T right, Reduction reduction) {
  auto a = static_cast<Widened<T>>(left), b = static_cast<Widened<T>>(right);
  if (reduction == Reduction::Min)
    return static_cast<T>(std::fmin(a, b));
  if (reduction == Reduction::Max)
    return static_cast<T>(std::fmax(a, b));
  return static_cast<T>(reduction == Reduction::Product ? a * b : a + b);
}

template <typename T>
void reduceIntoFirst(std::vector<Bytes> &parts, Reduction reduction) {
  auto elementsOf = [](Bytes &part) {
    return std::span(reinterpret_cast<T *>(part.data()),
                     part.size() / sizeof(T));
  };
  // A mean scales floats before the sum, and divides integers after it.
  if constexpr (!std::integral<T>)
    if (reduction == Reduction::Mean) {
      auto factor = static_cast<T>(1.0 / parts.size());
      for (Bytes &part : parts)
        for (T &value : elementsOf(part))
          value = combine(value, factor, Reduction::Product);
    }
  std::span<T> result = elementsOf(parts.front());
  for (Bytes &part : std::span(parts).subspan(1))
    std::ranges::transform(result, elementsOf(part), result.begin(),
                           [&](T a, T b) { return combine(a, b, reduction); });
  if constexpr (std::integral<T>)
    if (reduction == Reduction::Mean)
      for (T &value : result)
        value /= static_cast<T>(parts.size());
}

} // namespace

std::ostream &operator<<(std::ostream &stream, Type type) {
  constexpr const char *names[] = {"i8",  "u8",  "i32",  "u32", "i64",
                                   "u64", "f16", "bf16", "f32", "f64"};
  return stream << names[static_cast<int>(type)];
}

std::ostream &operator<<(std::ostream &stream, Reduction reduction) {
  constexpr const char *names[] = {"none", "sum", "prod", "min", "max", "avg"};
  return stream << names[static_cast<int>(reduction)];
}

size_t sizeOf(Type type) {
  return visitType(type, [](auto value) { return sizeof(value); });
}

Bytes reduce(std::vector<Bytes> parts, Type type, Reduction reduction) {
  visitType(type, [&]<typename T>(T) { reduceIntoFirst<T>(parts, reduction); });
  return std::move(parts.front());
}

} // namespace dtopt::standin
