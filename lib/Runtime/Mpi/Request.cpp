// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Cuts transfers into pieces that fit MPI's counts, and widens 16-bit floats.

#include "Request.h"

#include "Transfers.h"
#include "dtopt/Support/Elements.h"

#include <algorithm>
#include <span>

namespace dtopt::runtime::mpi {

static const Group &groupOf(const dtopt_transfer &transfer) {
  return *static_cast<const Group *>(transfer.group);
}

static bool getsResult(const dtopt_transfer &transfer) {
  return transfer.kind != DTOPT_REDUCE ||
         transfer.peer == groupOf(transfer).position;
}

/// An empty transfer has one piece, so that it still synchronizes with its
/// partner.
template <typename Post>
void Request::forEachPiece(int64_t count, const Post &postPiece) {
  for (int64_t first = 0; first == 0 || first < count; first += maxCount)
    checkMpi(postPiece(
        first, static_cast<int>(std::min<int64_t>(maxCount, count - first)),
        &pending.emplace_back(MPI_REQUEST_NULL)));
}

void Request::postMove(const dtopt_transfer &transfer) {
  MPI_Comm comm = groupOf(transfer).comm;
  MPI_Datatype words = wordsOf(sizeOf(transfer.type));
  auto peer = static_cast<int>(transfer.peer);
  forEachPiece(transfer.count, [&](int64_t first, int count,
                                   MPI_Request *request) {
    void *data = elementAt(transfer.output, transfer.type, first);
    // A synchronous send hangs here if it would hang on NCCL.
    if (transfer.kind == DTOPT_SEND)
      return MPI_Issend(data, count, words, peer, kProgramTag, comm, request);
    if (transfer.kind == DTOPT_RECV)
      return MPI_Irecv(data, count, words, peer, kProgramTag, comm, request);
    return MPI_Ibcast(data, count, words, peer, comm, request);
  });
}

void Request::postExchange(const dtopt_transfer &transfer) {
  MPI_Comm comm = groupOf(transfer).comm;
  int64_t bytes = sizeOf(transfer.type);
  forEachPiece(
      transfer.count, [&](int64_t first, int count, MPI_Request *request) {
        // The same piece of each member's part: `count` elements, a part apart.
        MPI_Datatype piece = MPI_DATATYPE_NULL, spaced = MPI_DATATYPE_NULL;
        checkMpi(MPI_Type_contiguous(count, wordsOf(bytes), &piece));
        checkMpi(
            MPI_Type_create_resized(piece, 0, transfer.count * bytes, &spaced));
        checkMpi(MPI_Type_commit(&spaced));
        epilogues.emplace_back([piece, spaced]() mutable {
          MPI_Type_free(&spaced);
          MPI_Type_free(&piece);
        });
        auto *start =
            transfer.kind == DTOPT_ALL_GATHER ? MPI_Iallgather : MPI_Ialltoall;
        return start(elementAt(transfer.input, transfer.type, first), 1, spaced,
                     elementAt(transfer.output, transfer.type, first), 1,
                     spaced, comm, request);
      });
}

void Request::postReduction(const dtopt_transfer &transfer) {
  const Group &group = groupOf(transfer);
  MPI_Datatype words = wordsOf(sizeOf(transfer.type));
  MPI_Op op = reductions.get(transfer.type, transfer.reduction);
  auto reduceTo = [&](int root, int64_t inputOffset) {
    forEachPiece(
        transfer.count, [&](int64_t first, int count, MPI_Request *request) {
          const void *input =
              elementAt(transfer.input, transfer.type, inputOffset + first);
          void *output = elementAt(transfer.output, transfer.type, first);
          if (transfer.kind == DTOPT_ALL_REDUCE)
            return MPI_Iallreduce(MPI_IN_PLACE, output, count, words, op,
                                  group.comm, request);
          if (root != group.position)
            return MPI_Ireduce(input, nullptr, count, words, op, root,
                               group.comm, request);
          return MPI_Ireduce(input == output ? MPI_IN_PLACE : input, output,
                             count, words, op, root, group.comm, request);
        });
  };
  if (transfer.kind == DTOPT_REDUCE_SCATTER)
    for (int root = 0; root < group.size; ++root)
      reduceTo(root, root * transfer.count);
  else
    reduceTo(static_cast<int>(transfer.peer), 0);

  if (transfer.reduction == DTOPT_MEAN && getsResult(transfer))
    epilogues.emplace_back([transfer, size = group.size] {
      visitFloat(transfer.type, [&]<typename Element>() {
        using T = Widened<Element>;
        for (T &sum :
             std::span(static_cast<T *>(transfer.output), transfer.count))
          sum /= static_cast<T>(size);
      });
    });
}

/// MPI has no 16-bit floats. Reducing in f32 also rounds only once.
void Request::postWidened(const dtopt_transfer &transfer) {
  bool scatters = transfer.kind == DTOPT_REDUCE_SCATTER;
  std::vector<float> &input = wideBuffers.emplace_back(
      transfer.count * (scatters ? groupOf(transfer).size : 1));
  std::vector<float> &output =
      scatters ? wideBuffers.emplace_back(transfer.count) : input;
  dtopt_transfer wide = transfer;
  wide.type = DTOPT_F32;
  wide.input = input.data();
  wide.output = output.data();
  visitFloat(transfer.type, [&]<typename T>() {
    std::transform(static_cast<const T *>(transfer.input),
                   static_cast<const T *>(transfer.input) + input.size(),
                   input.begin(),
                   [](T value) { return static_cast<float>(value); });
    postReduction(wide);
    if (getsResult(transfer))
      epilogues.emplace_back(
          [&output, narrow = static_cast<T *>(transfer.output)] {
            std::ranges::transform(output, narrow, [](float value) {
              return static_cast<T>(value);
            });
          });
  });
}

void Request::post(const dtopt_transfer &transfer) {
  // A barrier has no elements, and any other collective without them is one.
  if (transfer.count == 0 && !isMessage(transfer)) {
    checkMpi(MPI_Ibarrier(groupOf(transfer).comm,
                          &pending.emplace_back(MPI_REQUEST_NULL)));
    return;
  }
  switch (transfer.kind) {
  case DTOPT_ALL_GATHER:
  case DTOPT_ALL_TO_ALL:
    postExchange(transfer);
    break;
  case DTOPT_ALL_REDUCE:
  case DTOPT_REDUCE:
  case DTOPT_REDUCE_SCATTER:
    if (transfer.type == DTOPT_F16 || transfer.type == DTOPT_BF16)
      postWidened(transfer);
    else
      postReduction(transfer);
    break;
  default:
    postMove(transfer);
  }
}

void Request::wait(Progress &progress) {
  progress.await(pending);
  for (const auto &epilogue : epilogues)
    epilogue();
}

} // namespace dtopt::runtime::mpi
