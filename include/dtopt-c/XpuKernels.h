/* SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception */

/* The interface between generated code and libdtopt_xpu. Hosts do not use this.
 *
 * No kernel can be compiled for an XPU, so a kernel is a host function that
 * calls one of these for each operation. They work on at most DTOPT_XPU_CHUNK
 * elements of device memory, and unwind on a fault. Arithmetic is in a `type`
 * of f32 or f64, and no result overlaps an operand. */

#ifndef DTOPT_C_XPUKERNELS_H
#define DTOPT_C_XPUKERNELS_H

#include "dtopt-c/Types.h"

enum { DTOPT_XPU_CHUNK = 1 << 20 };
enum { DTOPT_XPU_SUM, DTOPT_XPU_SUM_SQUARES, DTOPT_XPU_MIN, DTOPT_XPU_MAX };

/* Room for a chunk of any type. */
DTOPT_API void *dtopt_xpu_temporary(int64_t index);

/* Between any two float types; a copy if they are the same. */
DTOPT_API void dtopt_xpu_cast(int64_t type, int64_t count, void *result,
                              const void *x, int64_t x_type);
/* x · factor + bias */
DTOPT_API void dtopt_xpu_scale(int64_t type, int64_t count, void *result,
                               const void *x, double factor, double bias);
DTOPT_API void dtopt_xpu_add(int64_t type, int64_t count, void *result,
                             const void *x, const void *y);
DTOPT_API void dtopt_xpu_sub(int64_t type, int64_t count, void *result,
                             const void *x, const void *y);
DTOPT_API void dtopt_xpu_mul(int64_t type, int64_t count, void *result,
                             const void *x, const void *y);
DTOPT_API void dtopt_xpu_div(int64_t type, int64_t count, void *result,
                             const void *x, const void *y);
DTOPT_API void dtopt_xpu_sqrt(int64_t type, int64_t count, void *result,
                              const void *x);
DTOPT_API void dtopt_xpu_fill(int64_t type, int64_t count, void *result,
                              double value);

/* Gives rows of `bytes`, which lie `pitch` bytes apart, one after another:
 * where they are, or else in that temporary. */
DTOPT_API const void *dtopt_xpu_gather(int64_t temporary, int64_t rows,
                                       int64_t bytes, const void *from,
                                       int64_t pitch);
/* The inverse of dtopt_xpu_gather. */
DTOPT_API void dtopt_xpu_scatter(const void *from, int64_t rows, int64_t bytes,
                                 void *to, int64_t pitch);

/* These three wait for the device. The first combines x · factor. */
DTOPT_API double dtopt_xpu_reduce(int64_t combiner, int64_t type, int64_t count,
                                  const void *x, double factor);
DTOPT_API void dtopt_xpu_fetch(void *host, const void *from, int64_t bytes);
DTOPT_API void dtopt_xpu_put(void *to, double value);

#endif /* DTOPT_C_XPUKERNELS_H */
