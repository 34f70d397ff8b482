// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The integer arithmetic with which kernels split an f32, hash an element's
// index and round to bf16.

#include "StorageFormats.h"

#include "dtopt/Support/Limits.h"

using namespace mlir;

namespace dtopt::sched {

/// `Op` on an integer and a constant of its type.
template <typename Op>
static Value with(KernelBuilder &kernel, Value value, uint32_t number) {
  Type type = value.getType();
  Value other = arith::ConstantOp::create(
      kernel,
      kernel.getIntegerAttr(type, APInt(type.getIntOrFloatBitWidth(), number)));
  return Op::create(kernel, value, other);
}

/// Adding to the bits of some NaNs would carry into the sign.
static Value bitsToRound(KernelBuilder &kernel, Value value) {
  Type single = kernel.getF32Type();
  value = convert(kernel, value, single);
  Value isNaN =
      arith::CmpFOp::create(kernel, arith::CmpFPredicate::UNO, value, value);
  value = arith::SelectOp::create(kernel, isNaN, constant(kernel, NAN, single),
                                  value);
  return arith::BitcastOp::create(kernel, kernel.getI32Type(), value);
}

static Value upperHalf(KernelBuilder &kernel, Value bits) {
  Value upper = arith::TruncIOp::create(kernel, kernel.getI16Type(),
                                        with<arith::ShRUIOp>(kernel, bits, 16));
  return arith::BitcastOp::create(kernel, kernel.getBF16Type(), upper);
}

Halves splitMaster(KernelBuilder &kernel, Value master) {
  Value bits = bitsToRound(kernel, master);
  return {upperHalf(kernel, with<arith::AddIOp>(kernel, bits, 0x8000)),
          arith::TruncIOp::create(kernel, kernel.getI16Type(), bits)};
}

/// The host may have written the weight. Next to zero and infinity, a lower
/// half that was left over would make a NaN of it.
Value joinMaster(KernelBuilder &kernel, Halves halves) {
  Type word = kernel.getI32Type(), single = kernel.getF32Type();
  Value weight = convert(kernel, halves.upper, single);
  Value upper = arith::BitcastOp::create(kernel, word, weight);
  Value lower = arith::ExtSIOp::create(kernel, word, halves.lower);
  Value joined = arith::BitcastOp::create(
      kernel, single, arith::AddIOp::create(kernel, upper, lower));
  Value size = with<arith::AndIOp>(kernel, upper, 0x7fffffff);
  Value belowSize = with<arith::SubIOp>(kernel, size, 1);
  Value isOrdinary = arith::CmpIOp::create(
      kernel, arith::CmpIPredicate::ult, belowSize,
      arith::ConstantIntOp::create(kernel, word, 0x7f7fffff));
  return arith::SelectOp::create(kernel, isOrdinary, joined, weight);
}

/// Wellons's lowbias32: each bit of the input flips half of the output's.
static Value scramble(KernelBuilder &kernel, Value bits) {
  auto fold = [&](uint32_t shift) {
    bits = arith::XOrIOp::create(kernel, bits,
                                 with<arith::ShRUIOp>(kernel, bits, shift));
  };
  fold(16);
  bits = with<arith::MulIOp>(kernel, bits, 0x7feb352d);
  fold(15);
  bits = with<arith::MulIOp>(kernel, bits, 0x846ca68b);
  fold(16);
  return bits;
}

/// The element's index in the tensor of all slices or shards.
static Value findWholePlace(KernelBuilder &kernel, int64_t gaps) {
  static constexpr std::array<std::pair<Fact, Fact>, kMaxGaps> kStrides = {
      {{Fact::Run, Fact::Gap}, {Fact::InnerRun, Fact::InnerGap}}};
  Value own = PlaceOp::create(kernel);
  Value place =
      arith::AddIOp::create(kernel, own, FactOp::create(kernel, Fact::Origin));
  for (auto [run, gap] : ArrayRef(kStrides).take_front(gaps)) {
    Value runs =
        arith::DivUIOp::create(kernel, own, FactOp::create(kernel, run));
    Value skipped =
        arith::MulIOp::create(kernel, runs, FactOp::create(kernel, gap));
    place = arith::AddIOp::create(kernel, place, skipped);
  }
  return place;
}

StochasticRounding::StochasticRounding(KernelBuilder &kernel, Value stepCount,
                                       const ParamStorage &storage)
    : kernel(kernel) {
  auto narrow = [&](Value wide) -> Value {
    return arith::TruncIOp::create(kernel, kernel.getI32Type(), wide);
  };
  step = scramble(kernel, narrow(arith::FPToUIOp::create(
                              kernel, kernel.getI64Type(), stepCount)));
  Value place = narrow(findWholePlace(kernel, storage.gaps));
  key = arith::AddIOp::create(kernel, place,
                              narrow(FactOp::create(kernel, Fact::Key)));
}

Value StochasticRounding::round(Value value, unsigned draw) {
  Value &hash = hashes[draw / 2];
  if (!hash) {
    Value salt = scramble(kernel, with<arith::AddIOp>(kernel, step, draw / 2));
    hash = scramble(kernel, arith::AddIOp::create(kernel, key, salt));
  }
  Value noise = draw % 2 == 0 ? with<arith::AndIOp>(kernel, hash, 0xffff)
                              : with<arith::ShRUIOp>(kernel, hash, 16);
  return upperHalf(
      kernel, arith::AddIOp::create(kernel, bitsToRound(kernel, value), noise));
}

Value lookUpFactor(KernelBuilder &kernel, Value factors,
                   const ParamStorage &storage) {
  Value place = storage.rescalesWhole ? findWholePlace(kernel, storage.gaps)
                                      : PlaceOp::create(kernel);
  Value block = arith::DivUIOp::create(
      kernel, place, FactOp::create(kernel, Fact::FactorStride));
  block = arith::RemUIOp::create(kernel, block,
                                 FactOp::create(kernel, Fact::FactorCount));
  Value index = arith::AddIOp::create(
      kernel, block, FactOp::create(kernel, Fact::FirstFactor));
  return LookUpOp::create(kernel, kernel.element(factors, Access::Uniform),
                          index);
}

} // namespace dtopt::sched
