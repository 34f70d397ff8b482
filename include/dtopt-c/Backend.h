/* The device and the communicator that a job runs on. A back end or a host
 * fills these tables; the runtime calls nothing else.
 *
 * A table starts with its size, and later versions only append to it. Every
 * function gets the table's `self` first. */

#ifndef DTOPT_C_BACKEND_H
#define DTOPT_C_BACKEND_H

#include "dtopt-c/Types.h"

/* A rectangle of a matrix, and where its rows lie in a buffer. In elements. */
typedef struct {
  int64_t row, column, rows, columns;
  int64_t offset, row_stride;
} dtopt_tile;

/* Replace a matrix U by `scale` times the Newton-Schulz iterate of
 * U / max(norm(U), eps). */
typedef struct {
  int64_t rows, columns;
  void *data;
  dtopt_dtype data_type;
  /* They cover the matrix. */
  const dtopt_tile *tiles;
  size_t tile_count;
  /* (a, b, c) for each step. */
  const double *coefficients;
  size_t steps;
  double eps, scale;
  dtopt_dtype operand_type;
  /* Room for two such matrices and two Gram matrices of `workspace_type`. */
  void *workspace;
  dtopt_dtype workspace_type;
} dtopt_orthogonalization;

/* Work takes effect in the order of the calls. */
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
  dtopt_error (*copy_to_host)(void *self, void *host, const void *memory,
                              size_t bytes);
  dtopt_error (*launch)(void *self, dtopt_function kernel,
                        const void *arguments);
  dtopt_error (*orthogonalize)(void *self, const dtopt_orthogonalization *work);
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
   */
  const void *input;
  void *output;
} dtopt_transfer;

/* Elements of a bucket, and the position in the group that owns them. */
typedef struct {
  int64_t offset, count, owner;
} dtopt_segment;

typedef struct {
  size_t struct_size;
  void *self;
  int64_t rank, world_size;
  /* Only the members call this, and all ranks make their groups in one order.
   * `ranks` are in position order. */
  dtopt_error (*create_group)(void *self, const int64_t *ranks, size_t count,
                              void **group);
  void (*destroy_group)(void *self, void *group);
  /* Starts a batch. All members of an all-reduce must get the same bits. */
  dtopt_error (*start)(void *self, const dtopt_transfer *transfers,
                       size_t count, void **request);
  /* Finishes a batch and frees its request. Other batches go on meanwhile. */
  dtopt_error (*wait)(void *self, void *request);
  /* Collective and in place: each owner gets the sum of its segments. The rest
   * of its buffer may hold anything afterwards. */
  dtopt_error (*reduce_to_owners)(void *self, void *group, void *buffer,
                                  dtopt_dtype type,
                                  const dtopt_segment *segments, size_t count);
  /* Collective and in place: every member gets each segment from its owner. */
  dtopt_error (*publish_from_owners)(void *self, void *group, void *buffer,
                                     dtopt_dtype type,
                                     const dtopt_segment *segments,
                                     size_t count);
} dtopt_communicator;

#endif /* DTOPT_C_BACKEND_H */
