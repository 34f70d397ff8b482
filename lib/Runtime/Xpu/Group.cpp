// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Maps transfers and bucket exchanges to BKCL's calls, in older SDKs too.

#include "Group.h"

#include "Transfers.h"
#include "dtopt/Support/Elements.h"

namespace dtopt::runtime::xpu {

static BKCLDataType bkclTypeOf(dtopt_dtype type) {
  switch (type) {
  case DTOPT_F16:
    return BKCL_FLOAT16;
  case DTOPT_BF16:
#ifdef DTOPT_XPU_HAS_BF16
    return BKCL_BFLOAT16;
#else
    fail("this BKCL has no bf16; compile the module with target=xpu-legacy");
#endif
  case DTOPT_F32:
    return BKCL_FLOAT;
  case DTOPT_F64:
    return BKCL_FLOAT64;
  case DTOPT_I32:
    return BKCL_INT32;
  case DTOPT_I64:
    return BKCL_INT64;
  default:
    return BKCL_UINT8;
  }
}

static BKCLOp bkclOpOf(const dtopt_transfer &transfer) {
  if (transfer.reduction == DTOPT_MEAN || sizeOf(transfer.type) == 1)
    fail("BKCL has no mean, and no reduction of i1 or i8");
  return transfer.reduction == DTOPT_SUM    ? BKCL_ADD
         : transfer.reduction == DTOPT_PROD ? BKCL_PRODUCT
         : transfer.reduction == DTOPT_MIN  ? BKCL_MIN
                                            : BKCL_MAX;
}

void Group::join(const BKCLUniqueId &id) {
  BKCLContext_t context = nullptr;
  BKCLUniqueId copy = id;
  DTOPT_XPU_CALL(bkcl_init_rank, &context, position, size, &copy);
  joined = context;
}

void Group::leave() {
  if (BKCLContext_t context = joined.exchange(nullptr))
    DTOPT_XPU_CALL(bkcl_destroy_context, context);
}

/// Older SDKs lack the function.
template <typename Context>
static void abortIfPossible(Context context) {
  if constexpr (requires { bkcl_comm_abort(context); })
    DTOPT_XPU_CALL(bkcl_comm_abort, context);
}

void Group::abort() {
  if (BKCLContext_t context = joined.exchange(nullptr))
    abortIfPossible(context);
}

template <typename Context>
void Group::postAllToAll(Context context,
                         const dtopt_transfer &transfer) const {
  if constexpr (kHasAllToAll<Context>) {
    DTOPT_XPU_CALL(bkcl_all_to_all, context, transfer.input,
                   static_cast<size_t>(transfer.count), transfer.output,
                   bkclTypeOf(transfer.type), xpu.getStream());
  } else {
    int64_t bytes = transfer.count * sizeOf(transfer.type);
    // Members pair off in each round, and the lower one sends first. So this
    // needs no group of calls, and may be inside one.
    for (int round = 0; round < size; ++round) {
      int peer = (round + size - position) % size;
      const void *input =
          static_cast<const char *>(transfer.input) + peer * bytes;
      void *output = static_cast<char *>(transfer.output) + peer * bytes;
      if (peer == position) {
        xpu.copy(output, input, bytes);
        continue;
      }
      for (bool sends : {(position < peer), (position > peer)})
        (forAllToAll ? forAllToAll : this)
            ->post({.kind = sends ? DTOPT_SEND : DTOPT_RECV,
                    .type = transfer.type,
                    .peer = peer,
                    .count = transfer.count,
                    .input = input,
                    .output = output},
                   nullptr);
    }
  }
}

void Group::post(dtopt_transfer transfer, void *token) const {
  BKCLContext_t context = joined;
  if (!context)
    fail("the group has been aborted");
  if (transfer.count == 0) {
    transfer = {.kind = isMessage(transfer) ? transfer.kind : DTOPT_ALL_REDUCE,
                .type = DTOPT_I32,
                .reduction = DTOPT_MAX,
                .peer = transfer.peer,
                .count = 1,
                .input = token,
                .output = token};
  }
  BKCLDataType type = bkclTypeOf(transfer.type);
  auto peer = static_cast<int>(transfer.peer);
  const void *input = transfer.input;
  void *output = transfer.output;
  size_t count = transfer.count;
  XPUStream stream = xpu.getStream();
  switch (transfer.kind) {
  case DTOPT_SEND:
    DTOPT_XPU_CALL(bkcl_send, context, input, count, peer, type, stream);
    break;
  case DTOPT_RECV:
    DTOPT_XPU_CALL(bkcl_recv, context, output, count, peer, type, stream);
    break;
  case DTOPT_REDUCE:
    DTOPT_XPU_CALL(bkcl_reduce, context, input, output, count, type,
                   bkclOpOf(transfer), peer, stream);
    break;
  case DTOPT_BROADCAST:
    DTOPT_XPU_CALL(bkcl_broadcast, context, input, output, count, type, peer,
                   stream);
    break;
  case DTOPT_ALL_GATHER:
    DTOPT_XPU_CALL(bkcl_all_gather, context, input, count, output, type,
                   stream);
    break;
  case DTOPT_REDUCE_SCATTER:
    DTOPT_XPU_CALL(bkcl_reduce_scatter, context, input, output, count, type,
                   bkclOpOf(transfer), stream);
    break;
  case DTOPT_ALL_TO_ALL:
    postAllToAll(context, transfer);
    break;
  default:
    DTOPT_XPU_CALL(bkcl_all_reduce, context, input, output, count, type,
                   bkclOpOf(transfer), stream);
  }
}

void Group::postInPlace(dtopt_transfer_kind kind, void *buffer,
                        dtopt_dtype type, int64_t count, int64_t root) const {
  if (size > 1)
    post({kind, nullptr, type, DTOPT_SUM, root, count, buffer, buffer},
         nullptr);
}

void Group::reduceToOwners(const dtopt_exchange &exchange) const {
  const auto *coOwners = static_cast<const Group *>(exchange.co_owners);
  for (const dtopt_segment &segment : segmentsOf(exchange)) {
    bool isOwner = segment.owner == position;
    auto sum = [&](void *buffer, int64_t count) {
      postInPlace(DTOPT_REDUCE, buffer, exchange.wire_type, count,
                  segment.owner);
      if (isOwner && coOwners)
        coOwners->postInPlace(DTOPT_ALL_REDUCE, buffer, exchange.wire_type,
                              count, 0);
    };
    void *start = elementAt(exchange.buffer, exchange.type, segment.offset);
    if (exchange.wire_type == exchange.type) {
      sum(start, segment.count);
      continue;
    }
    inPieces(segment.count, DTOPT_XPU_CHUNK, [&](int64_t first, int count) {
      void *piece = elementAt(start, exchange.type, first);
      void *wide = xpu.ownTemporary();
      xpu.cast(exchange.wire_type, count, wide, piece, exchange.type);
      sum(wide, count);
      if (isOwner)
        xpu.cast(exchange.type, count, piece, wide, exchange.wire_type);
    });
  }
}

void Group::allGatherFromOwners(const dtopt_exchange &exchange) const {
  int64_t word = sizeOf(exchange.wire_type);
  for (const dtopt_segment &segment : segmentsOf(exchange)) {
    int64_t offset = segment.offset * sizeOf(exchange.type);
    int64_t bytes = segment.count * sizeOf(exchange.type);
    char *start = static_cast<char *>(exchange.buffer) + offset;
    if (offset % word == 0 && bytes % word == 0) {
      postInPlace(DTOPT_BROADCAST, start, exchange.wire_type, bytes / word,
                  segment.owner);
      continue;
    }
    // Whole words in place would overwrite a neighbour's element.
    inPieces(bytes, DTOPT_XPU_CHUNK * word, [&](int64_t first, int count) {
      void *padded = xpu.ownTemporary();
      if (segment.owner == position)
        xpu.copy(padded, start + first, count);
      postInPlace(DTOPT_BROADCAST, padded, exchange.wire_type,
                  (count + word - 1) / word, segment.owner);
      if (segment.owner != position)
        xpu.copy(start + first, padded, count);
    });
  }
}

} // namespace dtopt::runtime::xpu
