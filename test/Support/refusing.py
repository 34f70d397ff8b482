"""For tests of what the Python package refuses."""

import dtopt


def refusal(action, kind=dtopt.CompileError):
    try:
        action()
    except kind as error:
        return error
    raise AssertionError(f"{action} was accepted")
