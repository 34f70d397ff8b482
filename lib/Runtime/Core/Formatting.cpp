// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Writes the text of fingerprints, in a form that no locale changes.

#include "Formatting.h"

#include "Transfers.h"
#include "dtopt/Support/Elements.h"

#include <array>
#include <charconv>
#include <cstring>
#include <zlib.h>

namespace dtopt::runtime {

static std::string counted(int64_t count, dtopt_dtype type) {
  return std::to_string(count) + " " + nameOf(type);
}

template <typename... Arguments>
static std::string digitsOf(Arguments... arguments) {
  std::array<char, 32> digits;
  return {digits.data(),
          std::to_chars(digits.begin(), digits.end(), arguments...).ptr};
}

std::string formatTransfer(const dtopt_transfer &transfer) {
  dtopt_transfer_kind kind = transfer.kind;
  if (kind == DTOPT_BARRIER)
    return "a barrier";
  std::string text = isMessage(transfer) ? "a message" : kindOf(transfer);
  if (kind == DTOPT_ALL_REDUCE || kind == DTOPT_REDUCE ||
      kind == DTOPT_REDUCE_SCATTER)
    text += std::string(" (") + reductionOf(transfer) + ")";
  text += " of " + counted(transfer.count, transfer.type);
  if (kind == DTOPT_REDUCE || kind == DTOPT_BROADCAST)
    text += " with root " + std::to_string(transfer.peer);
  return text;
}

std::string formatExchange(const dtopt_exchange &exchange, bool isReduction) {
  int64_t count = 0;
  for (const dtopt_segment &segment : segmentsOf(exchange))
    count += segment.count;
  return counted(count, exchange.type) + (isReduction
                                              ? " gradients to reduce-scatter"
                                              : " parameters to all-gather");
}

std::string formatChecksum(uint32_t checksum) {
  return "with checksum " + digitsOf(checksum, 16);
}

std::string formatElements(dtopt_dtype type, const void *elements,
                           int64_t count) {
  if (count != 1)
    return formatChecksum(
        crc32_z(0, static_cast<const Bytef *>(elements), count * sizeOf(type)));
  return "= " + visitElement(type, [&]<typename T>() {
           T element;
           std::memcpy(&element, elements, sizeof(T));
           return digitsOf(+static_cast<Widened<T>>(element));
         });
}

} // namespace dtopt::runtime
