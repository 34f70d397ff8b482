# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Runs the compiler on a module, and caches what it makes."""
