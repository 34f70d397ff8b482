#include "Type.h"

#include <utility>

namespace dtopt::ptx {

std::optional<Type> typeNamed(std::string_view name) {
  static constexpr std::pair<std::string_view, Type> types[] = {
      {"pred", {Type::Predicate, 1}},
      {"b8", {Type::Bits, 8}},
      {"b16", {Type::Bits, 16}},
      {"b32", kB32},
      {"b64", {Type::Bits, 64}},
      {"u8", {Type::Unsigned, 8}},
      {"u16", {Type::Unsigned, 16}},
      {"u32", {Type::Unsigned, 32}},
      {"u64", {Type::Unsigned, 64}},
      {"s8", {Type::Signed, 8}},
      {"s16", {Type::Signed, 16}},
      {"s32", {Type::Signed, 32}},
      {"s64", {Type::Signed, 64}},
      {"f16", kF16},
      {"bf16", kBF16},
      {"f32", kF32},
      {"f64", kF64},
      {"f16x2", {Type::Float, 16, 10, 2}},
      {"bf16x2", {Type::Float, 16, 7, 2}}};
  for (const auto &[candidate, type] : types)
    if (candidate == name)
      return type;
  return std::nullopt;
}

} // namespace dtopt::ptx
