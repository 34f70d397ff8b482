# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The commands that pip installs for the package's native tools."""

import os
import signal
import sys
from functools import partial
from typing import NoReturn

from dtopt import paths


def _exec_tool(name: str) -> NoReturn:
    # Python ignores these, and the tool would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(paths.tool(name), [name, *sys.argv[1:]])


compile_ = partial(_exec_tool, "dtopt-compile")
lsp_server = partial(_exec_tool, "dtopt-lsp-server")
opt = partial(_exec_tool, "dtopt-opt")
run = partial(_exec_tool, "dtopt-run")
