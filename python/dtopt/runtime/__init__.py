# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Python's side of the runtime: jobs, and their control channel."""
