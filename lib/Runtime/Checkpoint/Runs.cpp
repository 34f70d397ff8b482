// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Finds a rank's runs of each tensor, and converts them to and from the types
// in the file.

#include "Runs.h"

#include "dtopt/Support/Elements.h"

#include <algorithm>
#include <span>
#include <utility>

namespace dtopt::runtime::checkpoint {

/// Without an origin, the rank's tensor is the whole.
static Run runIn(std::string key, const dtopt_tensor_type &own,
                 const dtopt_shard &place) {
  auto list = [&](const int64_t *numbers) {
    return numbers ? std::vector(numbers, numbers + own.dimensions)
                   : std::vector<int64_t>(own.dimensions);
  };
  return {std::move(key),
          list(place.whole.shape),
          {list(place.origin), list(own.shape)}};
}

Run valueRun(const dtopt_param &param, int64_t first, int64_t count) {
  Run run = runIn(Keys(param).value, param.tensor, param.shard);
  run.first = first;
  run.count = count;
  run.stored = run.kept = param.tensor.type;
  run.memory = count > 0 ? elementAt(param.data, run.kept, first) : nullptr;
  return run;
}

std::vector<Run> ownedRuns(const dtopt_param &param) {
  Keys keys(param);
  dtopt_dtype stored = computeTypeFor(param.tensor.type);
  std::vector<Run> runs;
  for (size_t index = 0; index < keys.state.size(); ++index) {
    const dtopt_state &state = param.states[index];
    for (const dtopt_state_piece &piece :
         std::span(state.pieces, state.piece_count)) {
      Run &run = runs.emplace_back(
          runIn(keys.state[index], state.tensor, placeOf(param, state)));
      run.first = piece.first;
      run.count = piece.count;
      run.stored = stored;
      run.kept = state.tensor.type;
      run.memory = piece.data;
      run.isFirst = piece.is_first != 0;
    }
  }
  for (const dtopt_piece &piece : std::span(param.pieces, param.piece_count))
    if (piece.master) {
      Run &run = runs.emplace_back(valueRun(param, piece.first, piece.count));
      run.key = keys.master;
      run.stored = stored;
      run.kept = param.master_type;
      run.upper = std::exchange(run.memory, piece.master);
    }
  return runs;
}

void Run::locate(int64_t done, int64_t size,
                 const std::function<void(Span)> &visit) const {
  int64_t width = sizeOf(stored), from = first + done / width;
  forEachSpan(whole, box, from, size / width, [&](Span span) {
    visit({span.inWhole * width, (span.inBox - from) * width,
           span.length * width});
  });
}

int64_t Run::bytes() const { return count * sizeOf(stored); }

void Run::zero(const Memory &device) const {
  device.zero(memory, count * sizeOf(kept));
}

/// As the kernels do it.
static uint32_t joinMaster(uint16_t upper, uint16_t lower) {
  uint32_t size = upper & 0x7fffU;
  bool isOrdinary = size > 0 && size < 0x7f80;
  return (uint32_t{upper} << 16) +
         (isOrdinary ? static_cast<int16_t>(lower) : 0);
}

/// A whole master copy rounds half of its ties towards zero. The f32 next to
/// such a tie rounds the same way here.
static uint16_t lowerHalf(uint32_t master, uint16_t upper) {
  bool isTieBelow = master == (uint32_t{upper} << 16) + 0x8000;
  return isTieBelow ? 0x7fff : static_cast<uint16_t>(master);
}

template <typename Element>
static std::vector<Element> fetch(const Memory &device, const void *memory,
                                  int64_t first, int64_t count) {
  std::vector<Element> elements(count);
  device.copyToHost(elements.data(),
                    static_cast<const Element *>(memory) + first,
                    count * int64_t{sizeof(Element)});
  return elements;
}

void Run::read(const Memory &device, int64_t done, void *chunk,
               int64_t size) const {
  int64_t from = done / sizeOf(stored), elements = size / sizeOf(stored);
  if (kept == stored) {
    device.copyToHost(chunk, elementAt(memory, kept, from), size);
  } else if (kept == DTOPT_I16) {
    std::ranges::transform(fetch<uint16_t>(device, upper, from, elements),
                           fetch<uint16_t>(device, memory, from, elements),
                           static_cast<uint32_t *>(chunk), joinMaster);
  } else {
    visitFloat(stored, [&]<typename Wide>() {
      std::ranges::transform(fetch<BFloat16>(device, memory, from, elements),
                             static_cast<Wide *>(chunk), [](BFloat16 value) {
                               return static_cast<Wide>(
                                   static_cast<float>(value));
                             });
    });
  }
}

void Run::write(const Memory &device, int64_t done, const void *chunk,
                int64_t size) const {
  int64_t from = done / sizeOf(stored), elements = size / sizeOf(stored);
  auto put = [&](const void *host) {
    device.copyFromHost(elementAt(memory, kept, from), host,
                        elements * sizeOf(kept));
  };
  if (kept == stored) {
    put(chunk);
  } else if (kept == DTOPT_I16) {
    auto halves = fetch<uint16_t>(device, upper, from, elements);
    std::ranges::transform(
        std::span(static_cast<const uint32_t *>(chunk), elements), halves,
        halves.begin(), lowerHalf);
    put(halves.data());
  } else {
    std::vector<BFloat16> narrow(elements);
    visitFloat(stored, [&]<typename Wide>() {
      std::ranges::transform(
          std::span(static_cast<const Wide *>(chunk), elements), narrow.begin(),
          [](Wide value) { return BFloat16(static_cast<double>(value)); });
    });
    put(narrow.data());
  }
}

} // namespace dtopt::runtime::checkpoint
