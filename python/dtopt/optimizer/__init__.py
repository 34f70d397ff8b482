# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The life cycle of the PyTorch and Paddle optimizers. It is not a public interface."""
