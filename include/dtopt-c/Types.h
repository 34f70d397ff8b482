/* SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception */

/* What all of dtopt's C interfaces share. No value here ever changes. */

#ifndef DTOPT_C_TYPES_H
#define DTOPT_C_TYPES_H

#include <stddef.h>
#include <stdint.h>

#define DTOPT_ABI_VERSION 9

#ifdef __cplusplus
#define DTOPT_API extern "C" __attribute__((visibility("default")))
#else
#define DTOPT_API extern __attribute__((visibility("default")))
#endif

/* Null on success. Otherwise a message, which stays valid until the thread's
 * next call into the same library. */
typedef const char *dtopt_error;

/* An i1 takes one byte, 0 or 1. An `index` is an i64. */
typedef enum {
  DTOPT_F16 = 0,
  DTOPT_BF16 = 1,
  DTOPT_F32 = 2,
  DTOPT_F64 = 3,
  DTOPT_I1 = 4,
  DTOPT_I8 = 5,
  DTOPT_I32 = 6,
  DTOPT_I64 = 7,
  /* No transfer has these types. They are sent as some of the above. */
  DTOPT_I16 = 8,
  DTOPT_UI8 = 9,
  DTOPT_UI16 = 10,
  DTOPT_UI32 = 11,
  DTOPT_UI64 = 12,
  DTOPT_F8E3M4 = 13,
  DTOPT_F8E4M3 = 14,
  DTOPT_F8E4M3B11FNUZ = 15,
  DTOPT_F8E4M3FN = 16,
  DTOPT_F8E4M3FNUZ = 17,
  DTOPT_F8E5M2 = 18,
  DTOPT_F8E5M2FNUZ = 19,
  DTOPT_F8E8M0FNU = 20
} dtopt_dtype;

typedef enum {
  DTOPT_DEVICE_CPU = 0,
  DTOPT_DEVICE_CUDA = 1,
  DTOPT_DEVICE_XPU = 2
} dtopt_device_kind;

typedef enum {
  DTOPT_SUM = 0,
  DTOPT_MEAN = 1,
  DTOPT_PROD = 2,
  DTOPT_MIN = 3,
  DTOPT_MAX = 4
} dtopt_reduction;

typedef enum {
  DTOPT_SEND = 0,
  DTOPT_RECV = 1,
  DTOPT_ALL_REDUCE = 2,
  DTOPT_REDUCE = 3,
  DTOPT_BROADCAST = 4,
  DTOPT_ALL_GATHER = 5,
  DTOPT_REDUCE_SCATTER = 6,
  DTOPT_ALL_TO_ALL = 7,
  DTOPT_BARRIER = 8
} dtopt_transfer_kind;

/* A generated kernel or entry, which finds its arguments behind one pointer. */
typedef void (*dtopt_function)(const void *arguments);

#endif /* DTOPT_C_TYPES_H */
