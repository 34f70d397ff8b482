/* SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception */

/* The CPU device, over BLAS. In libdtopt_cpu. */

#ifndef DTOPT_C_CPU_H
#define DTOPT_C_CPU_H

#include "dtopt-c/Backend.h"

DTOPT_API const dtopt_device *dtopt_cpu_device(void);

#endif /* DTOPT_C_CPU_H */
