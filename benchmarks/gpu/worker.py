"""One rank's process. check.py starts it."""

import importlib
import json
import math
import os
import signal
import sys
import traceback

from gpucheck import UnavailableError
from gpucheck.driver import DriverError
from gpucheck.processes import Task
from gpucheck.runtime import DtoptError


def main() -> int:
    task = Task(**json.loads(sys.argv[1]))
    # This ends the process even if check.py is gone and the driver never returns.
    signal.alarm(math.ceil(task.time_limit) + 5)
    try:
        importlib.import_module(f"gpucheck.{task.role}").work(task)
    except (DtoptError, DriverError, UnavailableError) as error:
        print(error, file=sys.stderr)
        return 1
    except Exception:
        traceback.print_exc()
        return 1
    return 0


if __name__ == "__main__":
    status = main()
    sys.stdout.flush()
    # After a failure, the libraries' exit handlers could wait for other ranks.
    os._exit(status)
