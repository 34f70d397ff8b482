"""Checks that a JSON file has all that a frozen one has. It may have more keys,
and other values for those that are named after the files."""

import json
import sys
from pathlib import Path


def check(new, old, path):
    if isinstance(old, dict):
        for key, value in old.items():
            if key in sys.argv[3:]:
                assert type(new[key]) is type(value), f"{path}.{key} has another type"
            else:
                check(new[key], value, f"{path}.{key}")
    elif isinstance(old, list):
        for index, pair in enumerate(zip(new, old, strict=True)):
            check(*pair, f"{path}[{index}]")
    else:
        assert new == old, f"{path} is {new}, and was {old}"


check(*(json.loads(Path(name).read_text()) for name in sys.argv[1:3]), "")
