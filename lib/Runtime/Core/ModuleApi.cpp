// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The functions of dtopt-c/Module.h that a module's setup and entries call.

#include "Job.h"

#include <algorithm>

using namespace dtopt::runtime;

static Job &job() { return Job::current(); }
static Storage &storage() { return job().getStorage(); }
static Memory &memory() { return job().getBackend().memory; }
static Site &site() { return job().getBackend().network.site; }

void dtopt_rt_declare(const int64_t *manifest) { job().declare(manifest); }
void dtopt_rt_define(dtopt_function function) { job().define(function); }
void dtopt_rt_select_device(void) { job().selectDevice(); }
void dtopt_rt_load_kernels(const char *image, const char *names) {
  job().getBackend().loadKernels(image, names);
}
void dtopt_rt_connect(void) { job().connect(); }
void dtopt_rt_allocate(void) { job().allocate(); }

void dtopt_rt_place(const char *place) { site().place = place; }

int64_t dtopt_rt_position(int64_t group) {
  return job().instance(group).position;
}
void *dtopt_rt_param(int64_t param) { return storage().read(param); }
void *dtopt_rt_gradient(int64_t param) {
  return storage().localGradient(param);
}
double *dtopt_rt_factors(int64_t param) {
  return storage().bucketOf(param).factorsOf(param);
}
void dtopt_rt_gradient_written(int64_t param) {
  storage().gradientWritten(param);
}

const double *dtopt_rt_step_count(int64_t param) {
  return storage().stepCount(param);
}
const double *dtopt_rt_norm(void) { return storage().readNorm(); }

dtopt_bucket *dtopt_rt_enter(int64_t bucket, int64_t verb) {
  static constexpr const char *kOps[] = {"sync_grads", "",     "grad_norm",
                                         "step",       "step", ""};
  Bucket *held = bucket == DTOPT_NONE ? nullptr : storage().bucket(bucket);
  if (bucket != DTOPT_NONE && !held)
    return nullptr;
  // After a fault the name stays, for the message.
  site().op = kOps[verb];
  if (!held)
    return &storage().getShared();
  held->enter(verb);
  return held;
}
void dtopt_rt_leave(dtopt_bucket *bucket, int64_t verb) {
  if (verb == DTOPT_DO_ZERO)
    static_cast<Bucket *>(bucket)->noteZeroed();
  site().op = "";
}
void dtopt_rt_wait_for_gradients(int64_t bucket) {
  if (Bucket *held = storage().bucket(bucket))
    held->waitForGradients();
}
void dtopt_rt_wait_for_params(int64_t bucket) {
  if (Bucket *held = storage().bucket(bucket))
    held->waitForParams();
}

void *dtopt_rt_malloc(size_t bytes) {
  return job().heap.adopt(std::malloc(bytes), bytes);
}
void *dtopt_rt_calloc(size_t count, size_t bytes) {
  return job().heap.adopt(std::calloc(count, bytes), count * bytes);
}
void dtopt_rt_free(void *block) { job().heap.free(block); }

void *dtopt_rt_borrow(int64_t bytes) { return memory().borrow(bytes); }
void dtopt_rt_give_back(void *block) { memory().giveBack(block); }
void *dtopt_rt_global(const void *host, int64_t bytes) {
  return memory().global(host, bytes);
}
void dtopt_rt_copy(void *to, const void *from, int64_t bytes) {
  memory().copy(to, from, bytes);
}
void dtopt_rt_copy_to_host(void *host, const void *from, int64_t bytes) {
  memory().copyToHost(host, from, bytes);
}
void dtopt_rt_launch(int64_t kernel, int64_t threads, const void *words,
                     int64_t word_count) {
  // The kernel loops over what the grid leaves.
  constexpr int64_t kMaxBlocks = int64_t{1} << 20;
  if (threads > 0)
    job().getBackend().launch(
        kernel,
        {std::min((threads - 1) / DTOPT_BLOCK_THREADS + 1, kMaxBlocks), 1, 1},
        words, word_count);
}

int64_t dtopt_rt_group_size(int64_t group) {
  return job().instance(group).size;
}
int64_t dtopt_rt_rows_for_each(int64_t group, int64_t rows, const char *place) {
  const Instance &members = job().instance(group);
  if (rows % members.size != 0)
    fail(place, ": [shape-mismatch] ", rows, " rows do not divide among the ",
         members.size, " members of ", members.name);
  return rows / members.size;
}
void dtopt_rt_expect_size(int64_t own, int64_t other, const char *place) {
  if (own != other)
    fail(place, ": [shape-mismatch] a dynamic size is ", own,
         " on this rank, and ", other, " on a rank that it communicates with");
}

int64_t dtopt_rt_batch_create(void) { return job().createBatch(); }
void *dtopt_rt_batch_add(int64_t batch, int64_t kind, int64_t group,
                         int64_t peer, int64_t reduction, int64_t type,
                         int64_t count) {
  return job().batch(batch).add(
      {.kind = static_cast<dtopt_transfer_kind>(kind),
       .type = static_cast<dtopt_dtype>(type),
       .reduction = static_cast<dtopt_reduction>(reduction),
       .peer = peer,
       .count = count},
      job().instance(group));
}
void dtopt_rt_batch_defer(int64_t batch, int64_t launch) {
  job().batch(batch).defer(launch);
}
void dtopt_rt_batch_yield(int64_t batch, int64_t transfer, int64_t decoder,
                          int64_t element_bytes) {
  job().batch(batch).yield(transfer, decoder, element_bytes);
}
void dtopt_rt_batch_note_extent(int64_t batch, int64_t extent) {
  job().batch(batch).noteExtent(extent);
}
int64_t dtopt_rt_batch_extent(int64_t batch, int64_t result, int64_t index) {
  return job().batch(batch).extent(result, index);
}
void dtopt_rt_batch_start(int64_t batch) { job().batch(batch).start(); }
void dtopt_rt_batch_wait(int64_t batch) { job().batch(batch).wait(); }
void *dtopt_rt_batch_result(int64_t batch, int64_t result) {
  return job().batch(batch).result(result);
}
void dtopt_rt_batch_release(int64_t batch) { job().releaseBatch(batch); }
