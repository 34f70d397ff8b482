// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Maps transfers and bucket exchanges to NCCL's calls.

#include "NcclComm.h"

#include "VendorCommunicator.h"
#include "dtopt/Support/Elements.h"

namespace dtopt::runtime::cuda {

static int ncclTypeOf(dtopt_dtype type) {
  constexpr int kTypes[] = {ncclFloat16, ncclBfloat16, ncclFloat32, ncclFloat64,
                            ncclUint8,   ncclInt8,     ncclInt32,   ncclInt64};
  return kTypes[type];
}

static int ncclOpOf(const dtopt_transfer &transfer) {
  if (transfer.reduction == DTOPT_MEAN || transfer.type == DTOPT_I1)
    fail("NCCL has no exact mean, and no reduction of i1");
  return transfer.reduction == DTOPT_SUM    ? ncclSum
         : transfer.reduction == DTOPT_PROD ? ncclProd
         : transfer.reduction == DTOPT_MIN  ? ncclMin
                                            : ncclMax;
}

NcclComm::NcclComm(Gpu &gpu, Watchdog &watchdog,
                   const dtopt_rendezvous &rendezvous,
                   std::span<const int64_t> ranks)
    : position(positionAmong(rendezvous, ranks)),
      size(static_cast<int>(ranks.size())), gpu(gpu), watchdog(watchdog),
      communicator(watchdog.initComm(
          shareId<NcclId>(rendezvous, ranks,
                          [](NcclId *made) { nccl().ncclGetUniqueId(made); }),
          position, size)) {
  try {
    token = gpu.allocate(1);
  } catch (const std::exception &fault) {
    // Its partners would not join in an orderly destruction.
    watchdog.abort(fault.what());
    release();
    throw;
  }
}

void NcclComm::release() {
  watchdog.destroyComm(communicator);
  if (token && !gpu.hasStuckWork)
    guarded([&] { driver().cuMemFree_v2(addressOf(token)); });
}

void NcclComm::post(const dtopt_transfer &transfer) const {
  const Nccl &api = nccl();
  Handle stream = gpu.getStream();
  int type = ncclTypeOf(transfer.type), peer = static_cast<int>(transfer.peer);
  const void *input = transfer.input;
  void *output = transfer.output;
  int64_t count = transfer.count;
  if (transfer.kind == DTOPT_SEND) {
    api.ncclSend(input, count, type, peer, communicator, stream);
  } else if (transfer.kind == DTOPT_RECV) {
    api.ncclRecv(output, count, type, peer, communicator, stream);
  } else if (count == 0) {
    // NCCL would skip it, but its members must still synchronize.
    api.ncclAllReduce(token, token, 1, ncclUint8, ncclMax, communicator,
                      stream);
  } else if (transfer.kind == DTOPT_ALL_REDUCE) {
    api.ncclAllReduce(input, output, count, type, ncclOpOf(transfer),
                      communicator, stream);
  } else if (transfer.kind == DTOPT_REDUCE) {
    api.ncclReduce(input, output, count, type, ncclOpOf(transfer), peer,
                   communicator, stream);
  } else if (transfer.kind == DTOPT_REDUCE_SCATTER) {
    api.ncclReduceScatter(input, output, count, type, ncclOpOf(transfer),
                          communicator, stream);
  } else if (transfer.kind == DTOPT_BROADCAST) {
    api.ncclBroadcast(input, output, count, type, peer, communicator, stream);
  } else if (transfer.kind == DTOPT_ALL_GATHER) {
    api.ncclAllGather(input, output, count, type, communicator, stream);
  } else {
    for (int other = 0; other < size; ++other) {
      api.ncclSend(elementAt(input, transfer.type, other * count), count, type,
                   other, communicator, stream);
      api.ncclRecv(elementAt(output, transfer.type, other * count), count, type,
                   other, communicator, stream);
    }
  }
}

static void *startOf(const dtopt_exchange &exchange,
                     const dtopt_segment &segment) {
  return elementAt(exchange.buffer, exchange.type, segment.offset);
}

void NcclComm::reduceToOwners(const dtopt_exchange &exchange) const {
  int type = ncclTypeOf(exchange.type);
  if (hasEqualShards(exchange, size)) {
    const dtopt_segment &own = exchange.segments[position];
    nccl().ncclReduceScatter(exchange.buffer, startOf(exchange, own), own.count,
                             type, ncclSum, communicator, gpu.getStream());
    return;
  }
  for (const dtopt_segment &segment : segmentsOf(exchange))
    nccl().ncclReduce(startOf(exchange, segment), startOf(exchange, segment),
                      segment.count, type, ncclSum,
                      static_cast<int>(segment.owner), communicator,
                      gpu.getStream());
}

void NcclComm::allGatherFromOwners(const dtopt_exchange &exchange) const {
  int type = ncclTypeOf(exchange.type);
  if (hasEqualShards(exchange, size)) {
    const dtopt_segment &own = exchange.segments[position];
    nccl().ncclAllGather(startOf(exchange, own), exchange.buffer, own.count,
                         type, communicator, gpu.getStream());
    return;
  }
  for (const dtopt_segment &segment : segmentsOf(exchange))
    nccl().ncclBroadcast(startOf(exchange, segment), startOf(exchange, segment),
                         segment.count, type, static_cast<int>(segment.owner),
                         communicator, gpu.getStream());
}

void NcclComm::allReduceSegments(const dtopt_exchange &exchange,
                                 int64_t owner) const {
  for (const dtopt_segment &segment : segmentsOf(exchange))
    if (segment.owner == owner)
      nccl().ncclAllReduce(
          startOf(exchange, segment), startOf(exchange, segment), segment.count,
          ncclTypeOf(exchange.type), ncclSum, communicator, gpu.getStream());
}

} // namespace dtopt::runtime::cuda
