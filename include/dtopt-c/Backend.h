/* SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception */

/* The device and the communicator that a job runs on. A back end or a host
 * fills these tables; the runtime calls nothing else.
 *
 * A table starts with its size, by which the runtime refuses one from other
 * headers. Every function gets the table's `self` first. */

#ifndef DTOPT_C_BACKEND_H
#define DTOPT_C_BACKEND_H

#include "dtopt-c/Types.h"

/* A GEMM: result = alpha · op(left) · op(right) + beta · addend, for each
 * matrix of a batch. Matrices are dense and row-major, and those of a batch
 * follow each other. `result` overlaps no other operand. */
typedef struct {
  int64_t batch, rows, columns, inner;
  /* Without an addend, beta is 0. */
  const void *left, *right, *addend;
  void *result;
  int transposes_left, transposes_right;
  /* Set if op(left) is the transpose of op(right), and any addend symmetric. */
  int is_symmetric;
  double alpha, beta;
  /* Elements are stored as `type`; results are rounded to `precision` first.
   * Sums have at least 32 bits. */
  dtopt_dtype type, precision;
  /* Set if the result is symmetric but for rounding, whatever the operands are.
   * A device may then make one triangle, and mirror it. */
  int has_symmetric_result;
  /* If not 0, the device need only make strips of this many rows, each up to
   * the column of its last row. */
  int64_t strip_rows;
} dtopt_product;

enum { DTOPT_BLOCK_THREADS = 256 };

typedef struct {
  /* A dtopt_function, or what `load_kernels` gave. */
  void *kernel;
  /* Blocks of DTOPT_BLOCK_THREADS threads. A dtopt_function ignores it. */
  uint32_t grid[3];
  /* One 64-bit word for each of the kernel's parameters. */
  const void *words;
  size_t word_count;
} dtopt_launch;

/* How another process finds shared memory. */
typedef struct {
  /* Not 0, and equal among the processes that can map it. */
  int64_t machine;
  int64_t words[7];
} dtopt_memory_key;

/* Work takes effect in the order of the calls, which may return before it has.
 */
typedef struct {
  size_t struct_size;
  void *self;
  dtopt_device_kind kind;
  /* Comes before any other call of a thread, and before any group is made. */
  dtopt_error (*select)(void *self, int64_t ordinal);
  /* Zeroed, and aligned to 256 bytes. `bytes` is not 0. */
  dtopt_error (*allocate)(void *self, size_t bytes, void **memory);
  void (*release)(void *self, void *memory, size_t bytes);
  dtopt_error (*zero)(void *self, void *memory, size_t bytes);
  dtopt_error (*copy)(void *self, void *to, const void *from, size_t bytes);
  /* These two are done with `host` when they return. */
  dtopt_error (*copy_to_host)(void *self, void *host, const void *memory,
                              size_t bytes);
  dtopt_error (*copy_from_host)(void *self, void *memory, const void *host,
                                size_t bytes);
  dtopt_error (*launch)(void *self, const dtopt_launch *launch);
  dtopt_error (*multiply)(void *self, const dtopt_product *product);
  /* Returns when all work has taken effect. */
  dtopt_error (*synchronize)(void *self);

  /* The rest may be null. */

  /* For a device that runs PTX. The kernels last as long as the device. */
  dtopt_error (*load_kernels)(void *self, const char *image,
                              const char *const *names, size_t count,
                              void **kernels);
  /* Called when a job is created that will call `multiply`. */
  dtopt_error (*prepare_to_multiply)(void *self);
  /* Nested ranges, for the vendor's profiler. */
  void (*begin_range)(void *self, const char *name);
  void (*end_range)(void *self);
  /* Notes the time at which the work so far ends, without waiting for it. The
   * stamp is null if there is no such time, as in a graph's capture. */
  dtopt_error (*stamp)(void *self, void **stamp);
  /* Waits for a stamp, frees it, and gives its time in seconds. Stamps are
   * redeemed in their order. */
  dtopt_error (*redeem)(void *self, void *stamp, double *seconds);
  /* All four or none: memory like `allocate`'s, which the ranks of a node work
   * in together. If any rank gets an error, they use messages instead. */
  dtopt_error (*allocate_shared)(void *self, size_t bytes, void **memory,
                                 dtopt_memory_key *key);
  dtopt_error (*map_shared)(void *self, const dtopt_memory_key *key,
                            size_t bytes, void **memory);
  void (*release_shared)(void *self, void *memory, size_t bytes);
  /* Shared memory is used only while `allocate` is this function, so a host
   * that brings its own memory keeps it. */
  dtopt_error (*shared_replaces)(void *self, size_t bytes, void **memory);
  /* All three or none: further queues, on which communication runs beside other
   * work. From `fork_queue` to `leave_queue` work goes to that queue, after all
   * work so far. `join_queue` puts later work after a mark, and frees it. */
  dtopt_error (*fork_queue)(void *self, int64_t number);
  dtopt_error (*leave_queue)(void *self, void **mark);
  dtopt_error (*join_queue)(void *self, void *mark);
  /* The `strip_rows` in which it makes a symmetric product fastest: `rows`, or
   * a multiple of 32. */
  int64_t (*choose_strip)(void *self, int64_t batch, int64_t rows);
} dtopt_device;

typedef struct {
  dtopt_transfer_kind kind;
  void *group;
  dtopt_dtype type;
  dtopt_reduction reduction;
  /* The root or peer, as a position in the group. */
  int64_t peer;
  /* Elements: for gathers, scatters and all-to-all those of one member's part,
   * and for a barrier 0. */
  int64_t count;
  /* Two buffers for gathers, scatters and all-to-all; otherwise the same one.
   * Neither is null. On CUDA a gather's input may be its part of the output. */
  const void *input;
  void *output;
} dtopt_transfer;

/* Elements of a bucket, and the position in the group that owns them. */
typedef struct {
  int64_t offset, count, owner;
} dtopt_segment;

/* A bucket's reduce-scatter to its owners, or all-gather from them (ZeRO-1). It
 * is collective, and in place. */
typedef struct {
  void *group;
  /* If not null, the owners of the same segments in other instances of
   * `group`, over which a sum goes on. */
  void *co_owners;
  void *buffer;
  /* If they differ, sums are converted to `wire_type`, and what is all-gathered
   * is sent bit for bit as whole elements of it. */
  dtopt_dtype type, wire_type;
  /* In the order of their offsets. */
  const dtopt_segment *segments;
  size_t segment_count;
} dtopt_exchange;

/* See Watch.h. */
typedef struct dtopt_watch dtopt_watch;

/* What a group is made for. */
enum { DTOPT_FOR_COLLECTIVES = 1, DTOPT_FOR_MESSAGES = 2 };

/* Communication starts after the device's work so far. It gets only the types
 * and reductions that the module's target has; see docs/targets.md. */
typedef struct {
  size_t struct_size;
  void *self;
  int64_t rank, world_size;
  /* Only the members call this, and all ranks make their groups in one order.
   * `ranks` are in position order. */
  dtopt_error (*create_group)(void *self, const int64_t *ranks, size_t count,
                              int uses, void **group);
  void (*destroy_group)(void *self, void *group);
  /* These three give a request, or null if there is nothing to wait for. */
  /* All members of an all-reduce must get the same bits. */
  dtopt_error (*start)(void *self, const dtopt_transfer *transfers,
                       size_t count, void **request);
  /* A reduce-scatter: each owner gets the sum of its segments. The rest of its
   * buffer may hold anything afterwards. */
  dtopt_error (*reduce_to_owners)(void *self, const dtopt_exchange *exchange,
                                  void **request);
  /* An all-gather: every member gets each segment from its owner. */
  dtopt_error (*publish_from_owners)(void *self, const dtopt_exchange *exchange,
                                     void **request);
  /* Puts the device's later work after the request's end, and frees the
   * request. Others go on meanwhile. */
  dtopt_error (*wait)(void *self, void *request);
  /* May be null. Called when a job fails, or is destroyed in mid-step: it ends
   * all communication, whose partners may never come. */
  void (*abort)(void *self);
  /* These two must be equal on all ranks. */
  /* Whether the runtime may put buckets in the device's shared memory. It then
   * uses barriers and makes further groups. */
  int allows_shared_memory;
  /* If not 0, a fused update sends each owner's part in pieces of this size,
   * and waits for each. */
  int64_t piece_bytes;
  /* Null if it has none. Its waits are then its own to limit, and ranks cannot
   * tell each other of faults. */
  dtopt_watch *watch;
  /* May be null. Whether transfers that `abort` could not end may still touch
   * their buffers. A destroyed job's memory is then never freed. */
  int (*holds_buffers)(void *self);
  /* Set if it works on whichever of the device's queues is current. The runtime
   * then orders its work, which NCCL needs across groups too, and overlaps it
   * with other work. */
  int follows_queues;
} dtopt_communicator;

/* How ranks find each other before NCCL or BKCL connects them. */
typedef struct {
  size_t struct_size;
  void *self;
  int64_t rank, world_size;
  /* Copies the first listed rank's `bytes` to the others. Only those ranks call
   * it, and any two ranks make their shared calls in one order. */
  dtopt_error (*share)(void *self, const int64_t *ranks, size_t count,
                       void *bytes, size_t size);
  /* May be null. A communicator that is made from this shares it. */
  dtopt_watch *watch;
} dtopt_rendezvous;

#endif /* DTOPT_C_BACKEND_H */
