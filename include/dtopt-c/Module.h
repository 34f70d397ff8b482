/* What generated code says to the runtime. Hosts do not use this.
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
  /* The ordinal for each place in a node. */
  dtopt_span devices;
  dtopt_span groups, buckets, params, entries;

  /* Matrices of one form are iterated together up to this many elements. */
  int64_t batch_elements;
  /* The kernel that moves each set's partial sums to its total. */
  int64_t total_kernel;
  dtopt_span rules;
  int64_t shares_memory;
} dtopt_manifest;

/* It starts as `value`, and lies in [0, limit). */
typedef struct {
  dtopt_span name;
  double value, limit;
} dtopt_setting_record;

typedef struct {
  /* Its symbol, and its op's name. */
  dtopt_span name, kind;
  dtopt_span state_names, settings;
} dtopt_rule_record;

/* A set of ranks is a list, for each axis, of its allowed coordinates. */
typedef struct {
  dtopt_span name;
  /* Either lists of ranks, or axes and a set of ranks. */
  dtopt_span instances, axes, filter;
  /* DTOPT_FOR_ flags; 0 if nothing travels in it. */
  int64_t uses;
} dtopt_group_record;

enum { DTOPT_SCALE_ASPECT, DTOPT_SCALE_SPECTRAL, DTOPT_SCALE_MATCH_ADAMW };

typedef struct {
  /* Doubles, three for each step. */
  dtopt_span coefficients;
  double eps, extra_scale;
  int64_t scale, input_major, operand_type, workspace_type, slice_group;
} dtopt_iteration_record;

typedef struct {
  /* On one thread, for a tally. */
  int64_t count_step, note_factor;
  int64_t square_sum, scale;
  /* DTOPT_NONE without a master copy. */
  int64_t load_master;
  /* DTOPT_NONE for a matrix rule. */
  int64_t update;
  /* For a matrix rule. The middle three surround the iteration. */
  int64_t direction, measure, pack, unpack, apply;
  /* How many doubles follow the dtopt_tally. */
  int64_t scalar_count;
  /* For the CPU, else DTOPT_NONE. The first adds the neighbours' gradients
   * to its own, and zeroes theirs. The second does that too, updates, writes
   * the parameters of the neighbours, and zeroes its own gradients. */
  int64_t take_gradients, fused_update;
} dtopt_kernel_record;

typedef struct {
  dtopt_span holders;
  int64_t size, param_type, gradient_type, compute_type;
  int64_t is_trained, state_count, sync_group, shard_group;
  double divisor;
  /* Buckets with the same number here always act together, and share a tally.
   */
  int64_t tally;
  dtopt_kernel_record kernels;
  dtopt_iteration_record iteration;
  /* DTOPT_NONE if it is frozen. */
  int64_t rule;
  /* For a sum that the host starts. */
  int64_t gradient_wire_type;
} dtopt_bucket_record;

typedef struct {
  dtopt_span name, shape;
  int64_t bucket, offset, is_accumulated;
  /* For a matrix rule: the owner of each layer, and the layers' form. */
  dtopt_span owners, split;
  int64_t rows, columns, slice_count, slice_dim, split_dim, split_join;
  /* How many steps each Gram matrix serves; how many positions own a layer,
   * from its listed owner on; and whether slices are iterated where they are.
   */
  dtopt_span runs;
  int64_t cut, keeps_slices;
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

/* The scalars of a step, in program memory, so that the host never needs them.
 * The rule's own follow. */
typedef struct {
  double step;
  /* The product of the factors since the sync. */
  double factor;
  int64_t is_skipped;
  double lr;
} dtopt_tally;

/* `count` elements, and where they start in each of a kernel's arrays. */
typedef struct {
  int64_t count;
  /* In `param` and `gradient`, and in `master` and `state`. */
  int64_t bucket_offset, state_offset;
  int64_t direction_offset, matrix_offset;
} dtopt_part;

/* Each block of a reduction adds to one of a set's partial sums. */
enum { DTOPT_PARTIAL_SUMS = 1024 };

/* What every kernel of the step gets. It works on `set_count` sets of
 * `part_count` parts, and a reduction gives a sum for each set. */
typedef struct {
  void *param, *master, *gradient, *direction, *matrix;
  /* State tensor i starts i * state_stride elements after this. */
  void *state;
  /* The other pointers are to program memory. */
  const dtopt_part *parts;
  dtopt_tally *tally;
  double *partial_sums, *totals;
  /* Gradients are read as their value times `*factor` times `scale`. */
  const double *factor;
  /* A rate in the compute type, or a further factor as a double. */
  const void *operand;
  const uint8_t *condition;
  const double *settings;
  /* How many bytes after `param` and `gradient` each neighbour's lie. */
  const int64_t *neighbours;
  int64_t part_count, set_count, state_stride;
  int64_t summed_neighbours, published_neighbours;
  double scale, eps;
} dtopt_kernel_arguments;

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
DTOPT_API void dtopt_rt_gradient_written(int64_t param);

/* Scalars are passed in program memory. A null `condition` is true. */
DTOPT_API void dtopt_rt_reduce(int64_t bucket, int64_t wire_type);
DTOPT_API void dtopt_rt_scale(int64_t bucket, const double *factor);
DTOPT_API void dtopt_rt_update(int64_t bucket, const void *lr,
                               const uint8_t *condition);
/* For the ops that are marked dtopt.fused. */
DTOPT_API void dtopt_rt_reduce_fused(int64_t bucket, int64_t wire_type);
DTOPT_API void dtopt_rt_update_fused(int64_t bucket, const void *lr,
                                     const uint8_t *condition);
DTOPT_API void dtopt_rt_publish(int64_t bucket, int64_t wire_type);
DTOPT_API void dtopt_rt_zero(int64_t bucket);
/* Gradients travel from a reduce on, and parameters from a publish on, until
 * these are called or the entry returns. Touching them earlier is a fault. */
DTOPT_API void dtopt_rt_wait_for_gradients(int64_t bucket);
DTOPT_API void dtopt_rt_wait_for_params(int64_t bucket);
/* Of the replicas that own a part, the first `owners` count it. */
DTOPT_API void dtopt_rt_norm_add(int64_t bucket, int64_t owners);
/* Gives the sum of the squares. */
DTOPT_API const double *dtopt_rt_norm_finish(void);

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
