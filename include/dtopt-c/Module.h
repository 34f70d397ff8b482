/* SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception */

/* The interface between generated code and the runtime. Hosts do not use this.
 *
 * A module describes itself in a manifest: an array of 64-bit words that starts
 * with a dtopt_manifest. Every field below takes one word.
 *
 * *Program memory* is where generated code keeps tensors: the device's memory,
 * or the host's if no code can be compiled for the device. */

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
  int64_t device_kind, has_tensors_on_host;
  dtopt_span axis_sizes;
  /* The ordinals of the first ranks, which the others repeat. */
  dtopt_span devices;
  dtopt_span groups, buckets, params, entries;
  dtopt_span layouts;
  /* Words that kernels read, and that the runtime copies to program memory. */
  dtopt_span tables;
  /* Whether any routine calls dtopt_rt_multiply. */
  int64_t multiplies;
  /* How many doubles the buffer DTOPT_NORM_PARTS has. */
  int64_t norm_parts;
  dtopt_span rules;
  int64_t shares_memory;
  /* A symbol whose state no checkpoint would hold; empty if there is none. */
  dtopt_span unsaved_state;
  /* Whether the programs finish with all launches of a rank in one queue. */
  int64_t has_one_queue;
} dtopt_manifest;

/* It starts as `value`, and lies in [0, limit) unless it is signed. */
typedef struct {
  dtopt_span name;
  double value, limit;
  int64_t is_signed;
} dtopt_setting_record;

typedef struct {
  /* Its symbol, and its op's name. */
  dtopt_span name, kind;
  dtopt_span state_names, settings;
} dtopt_rule_record;

/* `count` is that of the input, or DTOPT_NONE if it is dynamic. */
typedef struct {
  int64_t kind, type, reduction, count;
} dtopt_collective_record;

/* A set of ranks is a list, for each axis, of its allowed coordinates. */
typedef struct {
  dtopt_span name;
  /* Either lists of ranks, or axes and a set of ranks. */
  dtopt_span instances, axes, filter;
  /* DTOPT_FOR_ flags; 0 if nothing is sent in it. */
  int64_t uses;
  /* What is connected ahead. A pair is a sender's and a receiver's position,
   * and a count of DTOPT_NONE stands for all pairs. */
  dtopt_span pairs, collectives;
} dtopt_group_record;

/* Where a state lies. With an `offset` of DTOPT_NONE it has the parameter's
 * shape. Otherwise that is its place in a layer's small state. */
typedef struct {
  int64_t offset;
  dtopt_span shape;
} dtopt_state_record;

enum { DTOPT_NO_TEAM, DTOPT_TEAM_OF_OWNERS, DTOPT_TEAM_OF_SLICES };

/* See dtsched.layout. */
typedef struct {
  int64_t elements, owners, share, team, at_once, round, spread;
  int64_t scratch_bytes, small_elements;
  dtopt_span states;
} dtopt_layout_record;

typedef struct {
  dtopt_span holders;
  int64_t size, param_type, gradient_type, compute_type;
  /* With their padding; and of the buffer DTOPT_TERMS. */
  int64_t gradient_bytes, term_bytes;
  /* DTOPT_NONE if it is frozen. */
  int64_t rule;
  /* How many states have the parameters' shape. */
  int64_t state_count, state_type;
  /* DTOPT_NONE without a master copy. */
  int64_t master_type;
  /* Whether kernels ask for an element's place, so that no part may span two
   * parameters. */
  int64_t needs_places;
  /* Without layers, each member of `shard_group` owns an equal run. */
  int64_t has_layers;
  int64_t sync_group, shard_group, slice_group;
  double divisor;
  /* Whether replicas have equal gradients, which are then not summed. */
  int64_t is_reduced;
  /* Whether the parameters and gradients are in the host's storage, and whether
   * each member of `slice_group` has a shard of them. */
  int64_t is_hosted, is_sharded;
  /* Buckets with the same number here always act together. They share a factor
   * and step counters, which have `counter_size` doubles. */
  int64_t cohort, counter_size;
  /* Functions of its dtopt_bucket, or DTOPT_NONE; see dtopt/Schedule/Ops.h. */
  int64_t on_final, on_return, on_write, on_create;
  /* Set with `is_hosted`, and alone if the parameters are in the bucket. */
  int64_t has_host_gradients;
  /* DTOPT_NONE, or the number of the all-to-all that it shares with others. */
  int64_t all_to_all;
  /* See dtsched.for_each_piece. Both are 0 if nothing is staged. */
  int64_t piece_count, staging_size;
} dtopt_bucket_record;

/* See dtsched.fact. */
typedef struct {
  int64_t key, origin, run, gap, inner_run, inner_gap;
  int64_t first_factor, factor_stride, factor_count;
} dtopt_numbering;

typedef struct {
  dtopt_span name, shape;
  /* Of a sharded one: pairs of a dimension and a count. */
  dtopt_span cuts;
  int64_t is_stack;
  int64_t bucket, offset, is_accumulated;
  /* If its bucket has layers: their layout, and the first owner of each. */
  int64_t layout;
  dtopt_span owners;
  /* Text that tells its blocks from those of other splits, if state is kept for
   * each block. */
  dtopt_span blocks;
  /* The runtime adds what follows from the rank's place in `slice_group`,
   * or from its shard. */
  dtopt_numbering numbering;
  int64_t slice_group;
} dtopt_param_record;

typedef struct {
  int64_t type;
  dtopt_span shape;
  /* Its count is DTOPT_NONE without a dtopt.uniform. */
  dtopt_span uniform;
  int64_t is_on_device;
} dtopt_value_record;

typedef struct {
  dtopt_span program, ranks, arguments, results;
  /* It takes an array of pointers: to the arguments, then to the results. */
  int64_t function;
  /* Why there is no function, if there is none. */
  dtopt_span obstacle;
  int64_t takes_synced, leaves_synced;
} dtopt_entry_record;

/* What routines see. The dtsched dialect describes each of these. */

typedef struct {
  void *items;
  int64_t count;
} dtopt_list;

typedef struct {
  /* -1 if the rank is not a member. */
  int64_t position, size;
  /* The communicator's group, if anything is sent in it. */
  void *handle;
} dtopt_group;

/* Of a parameter in the host's storage, and of its gradient. */
typedef struct {
  void *data, *gradient;
} dtopt_addresses;

/* `count` elements of a bucket, and the offsets of their state. */
typedef struct {
  int64_t count, bucket_offset, state_offset, small_offset;
  /* If they are all of one parameter: its index, offset and numbering. */
  int64_t param, param_offset;
  dtopt_numbering numbering;
  /* In program memory, if the host keeps the parameter or its gradient. */
  const dtopt_addresses *addresses;
} dtopt_part;

typedef struct dtopt_batch {
  /* These three are in program memory. */
  const dtopt_part *parts;
  const int64_t *tables;
  double *counter;
  int64_t count, longest;
  const dtopt_group *team, *spread;
  void *scratch;
  /* The layers that its rounds have room for, and a batch that counts those. */
  int64_t room;
  const struct dtopt_batch *rounds;
} dtopt_batch;

typedef struct {
  dtopt_batch sent, received;
} dtopt_staged_piece;

enum {
  DTOPT_PARAMETERS,
  DTOPT_GRADIENTS,
  DTOPT_MASTER,
  DTOPT_STATE,
  DTOPT_SMALL_STATE,
  DTOPT_SETTINGS,
  DTOPT_FACTOR,
  DTOPT_NEXT_FACTOR,
  DTOPT_RESCALE,
  DTOPT_TERMS,
  DTOPT_NORM_PARTS,
  DTOPT_NORM,
  DTOPT_RATE_FACTOR
};
enum {
  DTOPT_SHARD,
  DTOPT_CO_OWNERS,
  DTOPT_NODE,
  DTOPT_ACROSS_NODES,
  DTOPT_MESH
};
enum {
  DTOPT_SYNCED,
  DTOPT_BEGUN,
  DTOPT_SCALED,
  DTOPT_CLEARED,
  DTOPT_SHARES_MEMORY,
  DTOPT_ONE_NODE
};

typedef struct {
  /* Each state has DTOPT_STATE's count, and they follow each other.
   * DTOPT_FACTOR holds 1. */
  dtopt_list buffers[DTOPT_RATE_FACTOR + 1];
  const dtopt_group *groups[DTOPT_MESH + 1];
  int64_t flags[DTOPT_ONE_NODE + 1];
  /* How many bytes after this rank's buffers each neighbour's lie. */
  dtopt_list neighbours;
  dtopt_batch owned, written;
  /* Of dtopt_staged_piece. */
  dtopt_list pieces;
  /* DTOPT_NONE for the bucket of a norm's last routine, which has only the
   * norm's buffers and the mesh. */
  int64_t index;
  int64_t size, piece_bytes;
  double divisor;
} dtopt_bucket;

/* What a program asks of a bucket. */
enum {
  DTOPT_DO_SYNC,
  DTOPT_DO_SCALE,
  DTOPT_DO_NORM,
  DTOPT_DO_STEP,
  DTOPT_DO_PUBLISH,
  DTOPT_DO_ZERO
};

/* The flags of dtopt_rt_multiply; see dtopt_product. */
enum {
  DTOPT_TRANSPOSE_LEFT = 1,
  DTOPT_TRANSPOSE_RIGHT = 2,
  DTOPT_SYMMETRIC_OPERANDS = 4,
  DTOPT_SYMMETRIC_RESULT = 8,
  DTOPT_LOWER = 16
};

/* These act on the job that is running on this thread. On a fault they unwind
 * to the host's call, so generated code checks nothing. */

DTOPT_API void dtopt_rt_declare(const int64_t *manifest);
/* Functions are numbered in the order of these calls. */
DTOPT_API void dtopt_rt_define(dtopt_function function);
DTOPT_API void dtopt_rt_select_device(void);
/* `names` has each kernel's name and a zero byte, and then another zero byte.
 * With this, kernels are numbered by their place here. */
DTOPT_API void dtopt_rt_load_kernels(const char *image, const char *names);
DTOPT_API void dtopt_rt_connect(void);
DTOPT_API void dtopt_rt_allocate(void);

/* The "file:line:column" of what follows, for messages. */
DTOPT_API void dtopt_rt_place(const char *place);

/* In place of the C library's. They never give null. */
DTOPT_API void *dtopt_rt_malloc(size_t bytes);
DTOPT_API void *dtopt_rt_calloc(size_t count, size_t bytes);
DTOPT_API void dtopt_rt_free(void *block);

DTOPT_API int64_t dtopt_rt_position(int64_t group);
/* These give program memory, which lasts until the next of them is called. */
DTOPT_API void *dtopt_rt_param(int64_t param);
DTOPT_API void *dtopt_rt_gradient(int64_t param);
DTOPT_API double *dtopt_rt_factors(int64_t param);
DTOPT_API const double *dtopt_rt_step_count(int64_t param);
DTOPT_API const double *dtopt_rt_norm(void);
DTOPT_API void dtopt_rt_gradient_written(int64_t param);

/* A program runs a routine between these two. The first gives null if this rank
 * does not hold the bucket, and fails if the bucket is not ready for that. */
DTOPT_API dtopt_bucket *dtopt_rt_enter(int64_t bucket, int64_t verb);
DTOPT_API void dtopt_rt_leave(dtopt_bucket *bucket, int64_t verb);
/* Gradients are in flight from a sync on, and parameters from their all-gather
 * on, until these are called or the entry returns. */
DTOPT_API void dtopt_rt_wait_for_gradients(int64_t bucket);
DTOPT_API void dtopt_rt_wait_for_params(int64_t bucket);

/* For routines. A list lasts until its function is called again, and a `count`
 * of DTOPT_NONE stands for everything. */
DTOPT_API void dtopt_rt_begin_range(const dtopt_bucket *bucket,
                                    const char *name);
DTOPT_API void dtopt_rt_end_range(void);
DTOPT_API int64_t dtopt_rt_take_turn(dtopt_bucket *bucket);
/* These two list dtopt_batch. */
DTOPT_API const dtopt_list *dtopt_rt_counters(dtopt_bucket *bucket);
DTOPT_API const dtopt_list *dtopt_rt_batches(dtopt_bucket *bucket,
                                             int64_t layout, int64_t are_idle,
                                             int64_t first, int64_t count);
/* Points DTOPT_SETTINGS and DTOPT_RATE_FACTOR at those of a listed counter. */
DTOPT_API void dtopt_rt_choose_counter(dtopt_bucket *bucket,
                                       const dtopt_batch *listed);
/* It lists dtopt_segment. */
DTOPT_API const dtopt_list *dtopt_rt_segments(dtopt_bucket *bucket,
                                              int64_t group, int64_t first,
                                              int64_t count);

/* These give a future. The `kind` of the first is DTOPT_REDUCE_SCATTER or
 * DTOPT_ALL_GATHER, and `co_owners` may be null. */
DTOPT_API int64_t dtopt_rt_exchange(int64_t kind, void *buffer, int64_t type,
                                    int64_t wire_type,
                                    const dtopt_list *segments,
                                    const dtopt_group *group,
                                    const dtopt_group *co_owners);
/* `count` is the input's. */
DTOPT_API int64_t dtopt_rt_collective(int64_t kind, const void *input,
                                      void *output, int64_t type, int64_t count,
                                      const dtopt_group *group);
/* `buffer` is DTOPT_GRADIENTS or DTOPT_PARAMETERS. */
DTOPT_API int64_t dtopt_rt_all_to_all_v(dtopt_bucket *bucket, int64_t buffer);
DTOPT_API int64_t dtopt_rt_barrier(const dtopt_group *group);
DTOPT_API int64_t dtopt_rt_end_async(void);
DTOPT_API void dtopt_rt_begin_async(void);
DTOPT_API void dtopt_rt_wait(int64_t future);
DTOPT_API void dtopt_rt_keep(int64_t future, dtopt_bucket *bucket,
                             int64_t buffer);

DTOPT_API void dtopt_rt_zero(void *memory, int64_t bytes);
DTOPT_API void dtopt_rt_multiply(int64_t batch, int64_t rows, int64_t columns,
                                 int64_t inner, const void *left,
                                 const void *right, const void *addend,
                                 void *result, int64_t flags, double alpha,
                                 double beta, int64_t type, int64_t precision);
/* See dtopt_device. */
DTOPT_API int64_t dtopt_rt_strip_rows(int64_t batch, int64_t rows);
/* A grid is cut to what a GPU allows, and an empty one launches nothing. */
DTOPT_API void dtopt_rt_launch_grid(int64_t kernel, int64_t x, int64_t y,
                                    int64_t z, const void *words,
                                    int64_t word_count);
/* With a row of the grid for each of `rows`, as far as `max_blocks` allows. */
DTOPT_API void dtopt_rt_launch_rows(int64_t kernel, int64_t rows,
                                    int64_t longest, int64_t max_blocks,
                                    const void *words, int64_t word_count);

/* For foreign code on a GPU. */
DTOPT_API void *dtopt_rt_borrow(int64_t bytes);
DTOPT_API void dtopt_rt_give_back(void *block);
/* The device's copy of one of the module's globals. */
DTOPT_API void *dtopt_rt_global(const void *host, int64_t bytes);
DTOPT_API void dtopt_rt_copy(void *to, const void *from, int64_t bytes);
DTOPT_API void dtopt_rt_copy_to_host(void *host, const void *from,
                                     int64_t bytes);
DTOPT_API void dtopt_rt_launch(int64_t kernel, int64_t threads,
                               const void *words, int64_t word_count);

/* For dynamic shapes. `place` is the op's, in its source file. */
DTOPT_API int64_t dtopt_rt_group_size(int64_t group);
DTOPT_API int64_t dtopt_rt_rows_for_each(int64_t group, int64_t rows,
                                         const char *place);
DTOPT_API void dtopt_rt_expect_size(int64_t own, int64_t other,
                                    const char *place);

/* A batch owns its buffers from its creation to its release, so no tensor of
 * the program is in flight. */
DTOPT_API int64_t dtopt_rt_batch_create(void);
/* Gives the buffer for the transfer's input. `count` is the input's, or for a
 * receive the result's. */
DTOPT_API void *dtopt_rt_batch_add(int64_t batch, int64_t kind, int64_t group,
                                   int64_t peer, int64_t reduction,
                                   int64_t type, int64_t count);
/* Moves the last transfer from the batch's first launch to a later one. */
DTOPT_API void dtopt_rt_batch_defer(int64_t batch, int64_t launch);
/* Makes the output of its `transfer`-th transfer the batch's next result. A
 * `decoder` first makes elements of `element_bytes` from it. That is a function
 * on pointers to the output, the number of tensors reduced into it, its count,
 * and the result. */
DTOPT_API void dtopt_rt_batch_yield(int64_t batch, int64_t transfer,
                                    int64_t decoder, int64_t element_bytes);
/* Keeps the last result's next dynamic extent, for whoever waits. */
DTOPT_API void dtopt_rt_batch_note_extent(int64_t batch, int64_t extent);
DTOPT_API int64_t dtopt_rt_batch_extent(int64_t batch, int64_t result,
                                        int64_t index);
DTOPT_API void dtopt_rt_batch_start(int64_t batch);
/* Starts it first, if need be. */
DTOPT_API void dtopt_rt_batch_wait(int64_t batch);
DTOPT_API void *dtopt_rt_batch_result(int64_t batch, int64_t result);
DTOPT_API void dtopt_rt_batch_release(int64_t batch);

#endif /* DTOPT_C_MODULE_H */
