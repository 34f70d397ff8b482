/* What generated code says to the runtime. Hosts do not use this.
 *
 * A module describes itself in a manifest: an array of 64-bit words that starts
 * with a dtopt_manifest. Every field below takes one word. */

#ifndef DTOPT_C_MODULE_H
#define DTOPT_C_MODULE_H

#include "dtopt-c/Types.h"

/* `count` items, from word `begin` of the manifest on. Text is followed by a
 * zero byte. A list of lists is a span of spans. */
typedef struct {
  int64_t begin, count;
} dtopt_span;

/* In place of the index of a record or function. */
enum { DTOPT_NONE = -1 };

typedef struct {
  int64_t abi_version;
  int64_t device_kind;
  dtopt_span axis_sizes;
  /* The ordinal for each place in a node. */
  dtopt_span devices;
  dtopt_span groups, buckets, params, entries;
  int64_t function_count;
} dtopt_manifest;

/* A set of ranks is a list, for each axis, of its allowed coordinates. */
typedef struct {
  dtopt_span name;
  /* Either lists of ranks, or axes and a set of ranks. */
  dtopt_span instances, axes, filter;
  /* Whether anything travels in it. */
  int64_t communicates;
} dtopt_group_record;

enum { DTOPT_SCALE_ASPECT, DTOPT_SCALE_SPECTRAL, DTOPT_SCALE_MATCH_ADAMW };

typedef struct {
  /* Doubles, three for each step. */
  dtopt_span coefficients;
  double eps, extra_scale;
  int64_t scale, input_major, operand_type, workspace_type, slice_group;
} dtopt_iteration_record;

/* An elementwise rule has `update`. A matrix rule has `direction` and `apply`.
 */
typedef struct {
  int64_t update, direction, apply, square_sum, scale, load_master;
} dtopt_kernel_record;

typedef struct {
  dtopt_span holders;
  int64_t size, param_type, gradient_type, compute_type;
  int64_t is_trained, state_count, sync_group, shard_group;
  double divisor;
  dtopt_kernel_record kernels;
  dtopt_iteration_record iteration;
} dtopt_bucket_record;

typedef struct {
  dtopt_span name, shape;
  int64_t bucket, offset, is_accumulated;
  /* For a matrix rule: the owner of each layer, and the layers' form. */
  dtopt_span owners, split;
  int64_t rows, columns, slice_count, slice_dim, split_dim, split_join;
} dtopt_param_record;

typedef struct {
  int64_t type;
  dtopt_span shape;
  /* Its count is DTOPT_NONE without a dtopt.uniform. */
  dtopt_span uniform;
} dtopt_value_record;

typedef struct {
  dtopt_span program, ranks, arguments, results;
  /* It takes an array of pointers: to the arguments, then to the results. */
  int64_t function;
  /* Why there is no function, if there is none. */
  dtopt_span obstacle;
  int64_t takes_synced, leaves_synced;
} dtopt_entry_record;

/* What every kernel gets. It works on `count` elements from each pointer on. */
typedef struct {
  void *param, *master, *gradient, *direction;
  /* State tensor i starts i * state_stride elements after this. */
  void *state;
  double *sum;
  int64_t count, state_stride;
  /* `lr` holds a value of the compute type exactly. */
  double lr, step, factor;
} dtopt_kernel_arguments;

/* These act on the job that is running on this thread. On a fault they unwind
 * to the host's call, so generated code checks nothing. */

DTOPT_API void dtopt_rt_declare(const int64_t *manifest);
DTOPT_API void dtopt_rt_define(int64_t index, dtopt_function function);
DTOPT_API void dtopt_rt_select_device(void);
DTOPT_API void dtopt_rt_connect(void);
DTOPT_API void dtopt_rt_allocate(void);

DTOPT_API int64_t dtopt_rt_position(int64_t group);
DTOPT_API void *dtopt_rt_param(int64_t param);
DTOPT_API void *dtopt_rt_gradient(int64_t param);

DTOPT_API void dtopt_rt_reduce(int64_t bucket);
DTOPT_API void dtopt_rt_scale(int64_t bucket, double factor);
DTOPT_API void dtopt_rt_update_f32(int64_t bucket, float lr);
DTOPT_API void dtopt_rt_update_f64(int64_t bucket, double lr);
DTOPT_API void dtopt_rt_publish(int64_t bucket);
DTOPT_API void dtopt_rt_zero(int64_t bucket);
DTOPT_API void dtopt_rt_norm_add(int64_t bucket);
DTOPT_API double dtopt_rt_norm_finish(void);

/* A batch owns its buffers from its creation to its release, so no tensor of
 * the program is in flight. */
DTOPT_API int64_t dtopt_rt_batch_create(void);
/* Gives the buffer for the transfer's input. `count` is the input's, or for a
 * receive the result's. */
DTOPT_API void *dtopt_rt_batch_add(int64_t batch, int64_t kind, int64_t group,
                                   int64_t peer, int64_t reduction,
                                   int64_t type, int64_t count);
/* Makes the output of its `transfer`-th transfer the batch's next result. */
DTOPT_API void dtopt_rt_batch_yield(int64_t batch, int64_t transfer);
DTOPT_API void dtopt_rt_batch_start(int64_t batch);
DTOPT_API void dtopt_rt_batch_wait(int64_t batch);
DTOPT_API void *dtopt_rt_batch_result(int64_t batch, int64_t result);
DTOPT_API void dtopt_rt_batch_release(int64_t batch);

#endif /* DTOPT_C_MODULE_H */
