/* What generated code says to libdtopt_xpu. Hosts do not use this.
 *
 * No kernel can be compiled for an XPU, so a kernel is a host function that
 * calls one of these for each operation. They work on at most DTOPT_XPU_CHUNK
 * elements of device memory, and unwind on a fault. Arithmetic is in a `type`
 * of f32 or f64, and no result overlaps an operand. */

#ifndef DTOPT_C_XPUKERNELS_H
#define DTOPT_C_XPUKERNELS_H

#include "dtopt-c/Types.h"

enum { DTOPT_XPU_CHUNK = 1 << 20, DTOPT_XPU_TEMPORARIES = 6 };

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
/* The sum of (x · factor)². It waits for the device. */
DTOPT_API double dtopt_xpu_square_sum(int64_t type, int64_t count,
                                      const void *x, double factor);
/* XDNN's fused update, in place and in f32. `step` counts from 1. */
DTOPT_API void dtopt_xpu_adamw(int64_t count, void *weight, void *mean,
                               void *variance, const void *gradient, double lr,
                               double step, double beta1, double beta2,
                               double eps, double weight_decay);

#endif /* DTOPT_C_XPUKERNELS_H */
