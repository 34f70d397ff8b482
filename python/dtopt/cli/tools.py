"""The commands that pip installs for the package's native tools."""

import os
import signal
import sys
from functools import partial
from typing import NoReturn

from dtopt import paths


def _become(name: str) -> NoReturn:
    # Python ignores these, and the tool would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(paths.tool(name), [name, *sys.argv[1:]])


compile_ = partial(_become, "dtopt-compile")
lsp_server = partial(_become, "dtopt-lsp-server")
opt = partial(_become, "dtopt-opt")
run = partial(_become, "dtopt-run")
