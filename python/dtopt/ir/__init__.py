# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Builds a module in the input language."""
