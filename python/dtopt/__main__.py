# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Runs the `dtopt` command as `python -m dtopt`."""

import sys

from dtopt.cli import main

sys.exit(main())
