// The types that PTX instructions and declarations name.

#ifndef DTOPT_TEST_STANDINS_PTX_TYPE_H
#define DTOPT_TEST_STANDINS_PTX_TYPE_H

#include <cstdint>
#include <optional>
#include <string_view>

namespace dtopt::ptx {

constexpr uint64_t lowBits(unsigned count) {
  return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1;
}

struct Type {
  enum Kind : uint8_t { Predicate, Bits, Unsigned, Signed, Float };

  Kind kind;
  /// Of one lane.
  uint8_t bits;
  uint8_t fractionBits = 0;
  uint8_t lanes = 1;

  bool operator==(const Type &) const = default;
  bool isFloat() const { return kind == Float; }
  bool isInteger() const { return kind == Unsigned || kind == Signed; }
  unsigned bytes() const { return bits * lanes / 8; }
  uint64_t signBit() const { return uint64_t{1} << (bits - 1); }
  /// The low bits of `word`, extended to 64 as this type's sign demands.
  uint64_t extend(uint64_t word) const {
    return kind == Signed && (word & signBit()) ? word | ~lowBits(bits)
                                                : word & lowBits(bits);
  }
};

constexpr Type kB32{Type::Bits, 32}, kF16{Type::Float, 16, 10},
    kBF16{Type::Float, 16, 7}, kF32{Type::Float, 32, 23},
    kF64{Type::Float, 64, 52};

/// `name` has no leading dot.
std::optional<Type> typeNamed(std::string_view name);

} // namespace dtopt::ptx

#endif // DTOPT_TEST_STANDINS_PTX_TYPE_H
