// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// What the module's routines call: lists of a bucket's work, collectives, GEMMs
// and launches.

#include "Job.h"

#include <algorithm>
#include <atomic>

using namespace dtopt::runtime;

static Backend &backend() { return Job::current().getBackend(); }
static Bucket &heldAs(dtopt_bucket *bucket) {
  if (bucket->index == DTOPT_NONE)
    fail("[bad-plan] the routine that ends a norm has no bucket");
  return *static_cast<Bucket *>(bucket);
}

void dtopt_rt_begin_range(const dtopt_bucket *bucket, const char *name) {
  if (Profile &profile = backend().profile; profile.isRunning())
    profile.begin(name + (bucket->index == DTOPT_NONE
                              ? ""
                              : " " + std::to_string(bucket->index)));
}
void dtopt_rt_end_range(void) {
  if (Profile &profile = backend().profile; profile.isRunning())
    profile.end();
}

int64_t dtopt_rt_take_turn(dtopt_bucket *bucket) {
  return heldAs(bucket).enterPhase() ? 1 : 0;
}
const dtopt_list *dtopt_rt_counters(dtopt_bucket *bucket) {
  return heldAs(bucket).listCounters();
}
void dtopt_rt_choose_counter(dtopt_bucket *bucket, const dtopt_batch *listed) {
  heldAs(bucket).chooseCounter(*listed);
}
const dtopt_list *dtopt_rt_batches(dtopt_bucket *bucket, int64_t layout,
                                   int64_t are_idle, int64_t first,
                                   int64_t count) {
  return heldAs(bucket).listBatches(layout, are_idle != 0, first, count);
}
const dtopt_list *dtopt_rt_segments(dtopt_bucket *bucket, int64_t group,
                                    int64_t first, int64_t count) {
  return heldAs(bucket).listSegments(group, first, count);
}

int64_t dtopt_rt_exchange(int64_t kind, void *buffer, int64_t type,
                          int64_t wire_type, const dtopt_list *segments,
                          const dtopt_group *group,
                          const dtopt_group *co_owners) {
  if (segments->count == 0 || (group->size == 1 && !co_owners))
    return Job::current().makeFuture({});
  return Job::current().makeFuture(backend().network.start(
      kind == DTOPT_REDUCE_SCATTER ? Network::Direction::ToOwners
                                   : Network::Direction::FromOwners,
      {group->handle, co_owners ? co_owners->handle : nullptr, buffer,
       static_cast<dtopt_dtype>(type), static_cast<dtopt_dtype>(wire_type),
       static_cast<const dtopt_segment *>(segments->items),
       static_cast<size_t>(segments->count)}));
}

int64_t dtopt_rt_collective(int64_t kind, const void *input, void *output,
                            int64_t type, int64_t count,
                            const dtopt_group *group) {
  if (!group->handle)
    fail("[bad-plan] a routine communicates in a group that was not connected");
  dtopt_transfer transfer{
      .kind = static_cast<dtopt_transfer_kind>(kind),
      .group = group->handle,
      .type = static_cast<dtopt_dtype>(type),
      .reduction = DTOPT_SUM,
      .count = kind == DTOPT_ALL_TO_ALL ? count / group->size : count,
      .input = input,
      .output = output};
  return Job::current().makeFuture(
      backend().network.start({&transfer, 1}, {}, Network::Pace::InStep));
}

int64_t dtopt_rt_all_to_all_v(dtopt_bucket *bucket, int64_t buffer) {
  return Job::current().makeFuture(heldAs(bucket).startAllToAll(buffer));
}

/// Through the communicator, which bounds the wait and keeps the program's own
/// messages moving.
int64_t dtopt_rt_barrier(const dtopt_group *group) {
  static int32_t nothing = 0;
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (group->size > 1)
    dtopt_rt_wait(dtopt_rt_collective(DTOPT_BARRIER, &nothing, &nothing,
                                      DTOPT_I32, 0, group));
  std::atomic_thread_fence(std::memory_order_seq_cst);
  return Job::current().makeFuture({});
}

void dtopt_rt_begin_async(void) { backend().network.beginAsync(); }
int64_t dtopt_rt_end_async(void) {
  return Job::current().makeFuture(backend().network.endAsync());
}
void dtopt_rt_wait(int64_t future) {
  Network::Request request = Job::current().takeRequest(future);
  backend().network.wait(request);
}
void dtopt_rt_keep(int64_t future, dtopt_bucket *bucket, int64_t buffer) {
  heldAs(bucket).keep(Job::current().takeRequest(future), buffer);
}

void dtopt_rt_zero(void *memory, int64_t bytes) {
  backend().memory.zero(memory, bytes);
}

int64_t dtopt_rt_strip_rows(int64_t batch, int64_t rows) {
  const dtopt_device &device = backend().device;
  auto *choose = device.choose_strip;
  return choose ? choose(device.self, batch, rows) : rows;
}

void dtopt_rt_multiply(int64_t batch, int64_t rows, int64_t columns,
                       int64_t inner, const void *left, const void *right,
                       const void *addend, void *result, int64_t flags,
                       double alpha, double beta, int64_t type,
                       int64_t precision) {
  auto has = [&](int64_t some) { return (flags & some) != 0 ? 1 : 0; };
  dtopt_product product{.batch = batch,
                        .rows = rows,
                        .columns = columns,
                        .inner = inner,
                        .left = left,
                        .right = right,
                        .addend = addend,
                        .result = result,
                        .transposes_left = has(DTOPT_TRANSPOSE_LEFT),
                        .transposes_right = has(DTOPT_TRANSPOSE_RIGHT),
                        .is_symmetric = has(DTOPT_SYMMETRIC_OPERANDS),
                        .alpha = alpha,
                        .beta = beta,
                        .type = static_cast<dtopt_dtype>(type),
                        .precision = static_cast<dtopt_dtype>(precision),
                        .has_symmetric_result = has(DTOPT_SYMMETRIC_OPERANDS |
                                                    DTOPT_SYMMETRIC_RESULT),
                        .strip_rows = has(DTOPT_LOWER) != 0
                                          ? dtopt_rt_strip_rows(batch, rows)
                                          : 0};
  const dtopt_device &device = backend().device;
  check(device.multiply(device.self, &product));
}

/// What every dimension of a grid can hold. Kernels loop over the rest.
constexpr int64_t kMaxGridBlocks = 65535;

void dtopt_rt_launch_grid(int64_t kernel, int64_t x, int64_t y, int64_t z,
                          const void *words, int64_t word_count) {
  if (x > 0 && y > 0 && z > 0)
    backend().launch(
        kernel, {x, std::min(y, kMaxGridBlocks), std::min(z, kMaxGridBlocks)},
        words, word_count);
}

void dtopt_rt_launch_rows(int64_t kernel, int64_t rows, int64_t longest,
                          int64_t max_blocks, const void *words,
                          int64_t word_count) {
  // 16 bytes of the narrowest type for each thread.
  constexpr int64_t kBlockElements = int64_t{DTOPT_BLOCK_THREADS} * 8;
  int64_t y = std::min(rows, max_blocks);
  if (y > 0)
    dtopt_rt_launch_grid(
        kernel,
        std::min((longest + kBlockElements - 1) / kBlockElements,
                 max_blocks / y),
        y, 1, words, word_count);
}
