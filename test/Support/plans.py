"""Fuses a module, and edits the result as a faulty pass might."""

import re
import subprocess


def dtopt_opt(text, *flags):
    return subprocess.run(
        ["dtopt-opt", "--allow-unregistered-dialect", *flags],
        input=text,
        capture_output=True,
        text=True,
        check=False,
    )


def fuse(text, target="cpu", buffer_mb=""):
    """Each bucket is renamed @of_NAME, after its first parameter by the alphabet."""
    result = dtopt_opt(
        text,
        "--dtopt-insert-lr-casts",
        "--dtopt-partition-params",
        f"--dtopt-place-devices=target={target}",
        "--dtopt-fuse-grad-buffers"
        + (f"=comm-buffer-mb={buffer_mb}" if buffer_mb != "" else ""),
        "--dtopt-predicate-steps",
    )
    assert result.returncode == 0, result.stderr
    names = {
        name: "@of_" + min(re.findall(r"@(\w+)", slots))
        for name, slots in re.findall(r"\.bucket (@\w+) .*?\[(.*?)\]", result.stdout)
    }
    return re.sub(r"@bucket\d+", lambda name: names[name[0]], result.stdout)


def find(lines, pattern):
    return next(at for at, line in enumerate(lines) if re.search(pattern, line))


def change(pattern, old, new):
    """Replaces `old` in the first line that has `pattern`."""

    def edit(lines):
        at = find(lines, pattern)
        lines[at], count = re.subn(old, new, lines[at], count=1)
        assert count == 1, f"no {old} in {lines[at]}"

    return edit


def drop(pattern):
    return lambda lines: lines.pop(find(lines, pattern))


def insert(line, before):
    return lambda lines: lines.insert(find(lines, before), line)


def copy(pattern, before=None):
    return lambda lines: insert(lines[find(lines, pattern)], before or pattern)(lines)


def move(pattern, before):
    return lambda lines: insert(drop(pattern)(lines), before)(lines)


def after(pattern, edit):
    """Makes `edit` see only what follows the first line that has `pattern`."""

    def later(lines):
        start = find(lines, pattern) + 1
        rest = lines[start:]
        edit(rest)
        lines[start:] = rest

    return later


def join(param, bucket):
    """Moves a parameter from a bucket of its own to the end of another."""

    def edit(lines):
        drop(rf"\.bucket @of_{param} ")(lines)
        lines[:] = [
            re.sub(rf"@of_{param}, |, @of_{param}\b", "", line)
            for line in lines
            if not re.search(rf"(_bucket|add_squares) @of_{param}\b", line)
        ]
        grown = rf"size 512 [\1, @{param} at 256]"
        change(rf"\.bucket @of_{bucket} ", r"size \d+ \[(.*?)\]", grown)(lines)

    return edit


def edited(text, *edits):
    lines = text.splitlines()
    for edit in edits:
        edit(lines)
    return "\n".join(lines)
