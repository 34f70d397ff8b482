/* SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception */

/* The CUDA device and a communicator over NCCL. In libdtopt_cuda, which loads
 * the driver, cuBLAS and NCCL when it first needs them. */

#ifndef DTOPT_C_CUDA_H
#define DTOPT_C_CUDA_H

#include "dtopt-c/Watch.h"

/* It works in the primary context of the GPU that is first selected. `stream`
 * is a CUstream of that context, or null for one of its own. For the default
 * stream, pass CU_STREAM_LEGACY. Destroy a graph before the job that it has
 * captured, or NCCL waits for it forever. */
DTOPT_API dtopt_error dtopt_cuda_create(void *stream, dtopt_device **device);
/* After its jobs and communicators are destroyed. */
DTOPT_API void dtopt_cuda_destroy(dtopt_device *device);
/* The CUstream on which a call's work starts and ends. Its own exists once a
 * job does. A communicator that `follows_queues` gets the one to work on. */
DTOPT_API void *dtopt_cuda_stream(const dtopt_device *device);

/* `device` is from dtopt_cuda_create. Both must outlive the communicator. */
DTOPT_API dtopt_error dtopt_nccl_create(const dtopt_device *device,
                                        const dtopt_rendezvous *rendezvous,
                                        dtopt_communicator **communicator);
DTOPT_API void dtopt_nccl_destroy(dtopt_communicator *communicator);

#endif /* DTOPT_C_CUDA_H */
