/* SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception */

/* The Kunlun XPU device, over XRE and XDNN, and a communicator over BKCL. In
 * libdtopt_xpu, which is built against the user's SDK. */

#ifndef DTOPT_C_XPU_H
#define DTOPT_C_XPU_H

#include "dtopt-c/Watch.h"

/* It works on the XPU that is first selected. `stream` is an XPUStream there,
 * or null for one of its own. */
DTOPT_API dtopt_error dtopt_xpu_create(void *stream, dtopt_device **device);
/* After its jobs and communicators are destroyed. */
DTOPT_API void dtopt_xpu_destroy(dtopt_device *device);

/* `device` is from dtopt_xpu_create. Both must outlive the communicator. */
DTOPT_API dtopt_error dtopt_bkcl_create(const dtopt_device *device,
                                        const dtopt_rendezvous *rendezvous,
                                        dtopt_communicator **communicator);
DTOPT_API void dtopt_bkcl_destroy(dtopt_communicator *communicator);

#endif /* DTOPT_C_XPU_H */
