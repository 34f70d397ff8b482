/* SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception */

/* How a host runs a compiled module. In libdtopt_runtime; docs/runtime.md is
 * the guide. One thread at a time may use a job. */

#ifndef DTOPT_C_RUNTIME_H
#define DTOPT_C_RUNTIME_H

#include "dtopt-c/Watch.h"

/* One rank's part of a module: its buckets, state and groups. */
typedef struct dtopt_job dtopt_job;

/* The type of a compiled module's `dtopt_module_setup`. */
typedef void (*dtopt_module)(void);

/* Dense and row-major. A scalar has no dimensions. */
typedef struct {
  dtopt_dtype type;
  size_t dimensions;
  const int64_t *shape;
  int64_t elements;
} dtopt_tensor_type;

/* Where this rank's tensor lies in the one that all shards make up, which is
 * itself unless it is `sharded_over` a group. */
typedef struct {
  dtopt_tensor_type whole;
  /* Its first index in each dimension. */
  const int64_t *origin;
} dtopt_shard;

/* The job owns these descriptions. Later versions only append to them. */
typedef struct {
  /* Its symbol, and its op's name or its dtopt.rule's kind. */
  const char *name, *kind;
  size_t state_count;
  const char *const *state_names;
  /* What dtopt_job_set can change, and the present values. */
  size_t setting_count;
  const char *const *setting_names;
  const double *settings;
} dtopt_rule;

/* A run of a parameter's elements, in row-major order, whose optimizer state
 * this rank keeps. The pointers are to the device's memory. */
typedef struct {
  int64_t first, count;
  /* Null without a master copy. It has the parameter's `master_type`. */
  void *master;
  /* One for each of the rule's `state_names`; null for a state of another shape
   * than the parameter's. */
  void *const *state;
} dtopt_piece;

/* A run of one state's elements that this rank keeps. */
typedef struct {
  int64_t first, count;
  void *data;
  /* Set on one of the ranks that keep it. */
  int is_first;
} dtopt_state_piece;

typedef struct {
  dtopt_tensor_type tensor;
  const dtopt_state_piece *pieces;
  size_t piece_count;
  /* In a checkpoint. State that is kept for each block names the split too. */
  const char *name;
  dtopt_shard shard;
} dtopt_state;

typedef struct {
  const char *name;
  /* What this rank holds of it. */
  dtopt_tensor_type tensor;
  /* A view into its bucket, in the device's memory; null if this rank does not
   * hold it. In the host's storage, this and `gradient` are as last given. */
  void *data;
  /* The local gradient, which the host may write between calls; null if the
   * parameter is frozen or not held. */
  void *gradient;
  dtopt_dtype gradient_type;
  /* The rank at position 0 among its replicas; -1 if it is not held. */
  int64_t first_replica;
  /* Whether the module has a dtopt.accumulate for it. */
  int is_accumulated;
  /* Null if it is frozen. */
  const dtopt_rule *rule;
  /* The type of the states that have its shape. */
  dtopt_dtype state_type;
  int has_master;
  const dtopt_piece *pieces;
  size_t piece_count;
  /* Where `shard` is smaller than `sync`, several replicas keep each piece.
   * This is set on one of them. */
  int is_first_owner;
  /* Each `sync` instance that holds it has a tensor of its own, unless they
   * have shards of one. The tensors are numbered in the order of their (first
   * shard's) `first_replica`; -1 if it is not held. */
  int64_t instance, instance_count;
  /* Whether its color is `reduced`, so that replicas need equal gradients. */
  int is_reduced;
  /* One for each of the rule's `state_names`, whatever its shape. */
  const dtopt_state *states;
  /* DTOPT_F32, or DTOPT_I16 for lower halves; see docs/memory.md. */
  dtopt_dtype master_type;
  /* What dtopt.rescale writes, which the host may write in its place. It is in
   * the device's memory, and null unless the parameter is held and has
   * `rescale`. */
  double *factors;
  size_t factor_count;
  dtopt_shard shard;
  /* This rank's position in `sharded_over`, or else 0. */
  int64_t shard_position;
  /* Whether its color has `host_storage`. */
  int is_hosted;
  /* Whether it has that or `host_gradients`. */
  int has_host_gradient;
} dtopt_param;

typedef struct {
  dtopt_tensor_type tensor;
  /* An argument's dtopt.uniform name, or null. */
  const char *uniform;
  /* Whether it is passed in the device's memory rather than the host's. */
  int is_on_device;
} dtopt_value;

typedef struct {
  size_t argument_count, result_count;
  const dtopt_value *const *arguments;
  const dtopt_value *const *results;
} dtopt_signature;

typedef struct {
  int64_t tuning;
  const char *setting;
  double value;
} dtopt_setting_change;

DTOPT_API int dtopt_abi_version(void);

/* All ranks call this together. `device_ordinal` overrides the mesh's, unless
 * it is -1. The device and communicator must outlive the job. Parameters,
 * gradients and state start as zero. */
DTOPT_API dtopt_error dtopt_job_create(dtopt_module module,
                                       const dtopt_device *device,
                                       const dtopt_communicator *communicator,
                                       int64_t device_ordinal, dtopt_job **job);
/* All ranks destroy their jobs in one order. */
DTOPT_API void dtopt_job_destroy(dtopt_job *job);
/* The bytes of its parameters, gradients, state and scratch, but for those in
 * the host's storage. */
DTOPT_API size_t dtopt_job_memory(const dtopt_job *job);

/* The module's parameters in declaration order; null past the last. */
DTOPT_API const dtopt_param *dtopt_job_param(const dtopt_job *job,
                                             size_t index);
/* Says where the host keeps the parameters of colors with `host_storage`, and
 * the gradients of those and of colors with `host_gradients`, for the calls,
 * saves and loads from now on. Each array has an address in the device's memory
 * for each of the module's parameters, and the others are ignored. `gradients`
 * may be null where no call needs them. Tensors are dense and row-major. */
DTOPT_API dtopt_error dtopt_job_set_storage(dtopt_job *job, void *const *data,
                                            void *const *gradients);
/* Refreshes a written parameter's master copy. Call it before a save, and on an
 * XPU before a step; elsewhere a step notices the write by itself. */
DTOPT_API dtopt_error dtopt_job_param_written(dtopt_job *job, size_t index);
/* Changes a setting of an optimizer, such as "momentum", from the next call on.
 * As with a uniform argument, all ranks must give the same value. */
DTOPT_API dtopt_error dtopt_job_set(dtopt_job *job, const char *optimizer,
                                    const char *setting, double value);
/* Gives each of the module's parameters a tuning: a number below their count,
 * or -1 for none. Those of one tuning have one optimizer, and their own copy of
 * its present settings, which dtopt_job_set leaves alone. Ranks that share a
 * parameter, or slices of one, give it the same tuning. It undoes the next two
 * calls, and waits for the device. */
DTOPT_API dtopt_error dtopt_job_set_tunings(dtopt_job *job,
                                            const int64_t *tunings);
/* As dtopt_job_set, for tunings of which this rank holds a parameter. If any
 * change is refused, none is made. */
DTOPT_API dtopt_error dtopt_job_tune(dtopt_job *job,
                                     const dtopt_setting_change *changes,
                                     size_t count);
/* Has later steps multiply their learning rate by factors[t] for tuning t, or
 * by 1 if that is null. Nothing is copied or waited for: the steps read them
 * where they are, in the device's memory on CUDA and otherwise the host's. */
DTOPT_API dtopt_error dtopt_job_scale_rates(dtopt_job *job,
                                            const double *factors);
/* All ranks call this together, with a flag for each of the module's
 * parameters. The next call's steps skip those that are unused on all their
 * replicas and slices: value, state and step count stay. The flags that are
 * left set say which those are. It waits for the device. If all ranks give
 * null, the same are skipped as after the last call with flags, and nothing is
 * sent or waited for. */
DTOPT_API dtopt_error dtopt_job_mark_unused(dtopt_job *job, uint8_t *unused);
/* Promises that the host will not touch a local gradient again, and that the
 * next call will sync it before it does anything else to it. A bucket's
 * reduce-scatter starts when all its gradients are final and those before it
 * have started. */
DTOPT_API dtopt_error dtopt_job_mark_final(dtopt_job *job, size_t index);
/* If any rank marks a gradient final, all ranks call this before they next
 * communicate. It starts the other buckets, in the same order. */
DTOPT_API dtopt_error dtopt_job_mark_all_final(dtopt_job *job);
/* Orders the buckets by the latest time among their parameters, in place of the
 * plan's order. All ranks give the same times, while no gradient is final. */
DTOPT_API dtopt_error dtopt_job_expect_order(dtopt_job *job,
                                             const int64_t *times);
/* While this is on, a call may return with parameters still in flight. The host
 * then touches one only after dtopt_job_await_param or dtopt_job_synchronize.
 * Neither needs other ranks to call anything. */
DTOPT_API void dtopt_job_overlap_params(dtopt_job *job, int is_on);
/* Puts the device's later work after the all-gather of the parameter's
 * bucket. */
DTOPT_API dtopt_error dtopt_job_await_param(dtopt_job *job, size_t index);
/* These two take a count for each of the module's parameters. It is 0, or
 * ignored, for one that is frozen or not held. They wait for the device. */
DTOPT_API dtopt_error dtopt_job_step_counts(dtopt_job *job, int64_t *counts);
DTOPT_API dtopt_error dtopt_job_set_step_counts(dtopt_job *job,
                                                const int64_t *counts);
/* Whether the last call handed synced gradients on. The host must not touch any
 * gradient while this holds. */
DTOPT_API int dtopt_job_holds_synced_gradients(const dtopt_job *job);

/* The signature of this rank's entry, which is empty if it has none. */
DTOPT_API dtopt_error dtopt_job_signature(const dtopt_job *job,
                                          const char *program,
                                          const dtopt_signature **signature);
/* All ranks call their programs in one order. Each pointer leads to the
 * elements of one value, and arguments are only read. If an entry fails while
 * it runs, the job is over on all ranks. On a CUDA or XPU device the work may
 * go on after the call returns. */
DTOPT_API dtopt_error dtopt_job_call(dtopt_job *job, const char *program,
                                     const void *const *arguments,
                                     void *const *results);

/* Waits for the device, and reports any fault of the calls so far. */
DTOPT_API dtopt_error dtopt_job_synchronize(dtopt_job *job);
/* All ranks call this together. With checks, each call compares uniform
 * arguments, replicas and the types of messages, and waits for the device and
 * for other ranks to do so. They start on if the variable DTOPT_CHECK is 1. */
DTOPT_API dtopt_error dtopt_job_set_checks(dtopt_job *job, int are_on);

/* Records the time of each part of later calls, and shows them as NVTX ranges
 * on CUDA. It communicates nothing, so any set of ranks may do this. */
DTOPT_API dtopt_error dtopt_job_start_profile(dtopt_job *job);
/* Waits for the device and gives the record as a Chrome trace, which lasts
 * until the next profile ends. */
DTOPT_API dtopt_error dtopt_job_finish_profile(dtopt_job *job,
                                               const char **json);

#endif /* DTOPT_C_RUNTIME_H */
