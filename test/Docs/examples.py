"""Every fenced block of the manual is run or checked, as its language says.

A block in a language that has no check here fails. Each page has a folder of its own,
which looks like the root of a built checkout.
"""
# RUN: %examples

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import manual
from manual import ROOT
from mlir_fragments import complete

BUILD, INPUTS = Path(sys.argv[1]), Path(__file__).with_name("Inputs")
# Commands that take minutes or change the machine, and what runs their like in CI.
RUN_ELSEWHERE = {
    r"utils/build( -DDTOPT_XPU_ROOT=\S+)?": "utils/test",
    r"cmake -S \. -B build .*|cmake --build build --parallel 4": "utils/build",
    r"utils/test": ".ci/run",
    r"python3 -m pip install -r test/requirements.txt": "utils/test",
    r"cmake --build build --target check-dtopt": "utils/test",
    r"cmake --build build --target dtopt-docs": "test/Docs/test_complete.py",
    r"\S*lit .*build/test.*": "test/CMakeLists.txt",
    r"pip install '\.\[(torch|transformers)\]'": "utils/wheel",
    r"torchrun .* examples/pytorch/train.py": "test/Examples/pytorch.test",
    r"\S*dtopt-run examples/gpt2-124m.mlir .*": "test/Examples/test_gpt2.py",
    r"dtopt check dumps/": "test/Check/test_gloo_dumps.py",
    r"dtopt check jax-step.mlir": "test/Check/test_jax_programs.py",
    r"cmake (--install build|.*build-frame) .*": "test/Embedding/installed.test",
    r"utils/pack-gpu-check": "utils/wheel",
    r"python3 test/Gpu/check.py .*": "test/Gpu/on-stand-ins.test",
    r"chromium --headless .*": "test/Report/test_pages.py",
}
# It needs two ranks of Paddle, which that test has started anyway.
PAGES_RUN_ELSEWHERE = {"docs/paddle.md": "test/Python/test_paddle_state.py"}
# The examples of faults, about which a command exits with 1.
FAULTY = re.compile(r"failures/|both-send-first.csv(?! --fix)|evaluation_hang")
# It comes only on a slow machine.
PROGRESS = re.compile(r"^(dtopt: .* \(\d+ s\)|step \d+ of \d+: .*)\n", re.M)
# A page that needs a framework runs only with that one's option.
NEEDS = {
    "--torch": re.compile(r"import .*torch|^(\$ )?dtopt trace (--ranks \d|\w)", re.M),
    "--jax": re.compile("examples/jax/"),
}

os.environ["PATH"] = os.pathsep.join(
    [str(INPUTS), str(Path(sys.executable).parent), os.environ["PATH"]]
)


def shell(command, status=0):
    """Gives all that it printed."""
    # On PyPI, the name dtopt is another project's.
    assert "pip install" not in command, f"{command} would change the environment"
    script = re.sub(r"^mpi(run|cc) ", lambda m: f"$MPI{m[1].upper()} ", command)
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", script],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    assert done.returncode == status, f"{command}: {done.returncode}\n{done.stdout}"
    return PROGRESS.sub("", done.stdout)


def expect(shown, printed):
    """Gives what the page should show. `...` stands for any text within a line."""
    if re.fullmatch(re.escape(shown).replace(re.escape("..."), ".*"), printed):
        return shown
    assert "UPDATE_MANUAL" in os.environ, (
        f"it shows\n{shown}but gives\n{printed}`lit -Dupdate` writes that into the page"
    )
    return printed


def check_sh(block):
    script = re.sub(r"(?m)(^| +)#.*", "", block.text.replace("\\\n", ""))
    for command in filter(None, re.split(r" && |\n", script)):
        tests = [t for like, t in RUN_ELSEWHERE.items() if re.fullmatch(like, command)]
        if tests:
            assert (ROOT / tests[0]).is_file(), f"{tests[0]} no longer runs {command}"
        else:
            shell(command, status=1 if FAULTY.search(command) else 0)


def check_console(block):
    nothing, *parts = re.split(r"(?m)^\$ ((?:.*\\\n)*.*)\n", block.text)
    assert parts and not nothing, "it must start with `$ `"
    text = ""
    for command, shown in zip(parts[::2], parts[1::2], strict=True):
        printed = shell(command, status=1 if "error:" in shown else 0)
        text += f"$ {command}\n{expect(shown, printed)}"
    outputs.append((block, text))


def check_python(block, code=None):
    """A page's blocks share their names. Inputs/PAGE.py has those that it assumes."""
    prelude = INPUTS / f"{Path(block.page).stem}.py"
    if not names and prelude.exists():
        exec(prelude.read_text(), names)
    exec(compile("\n" * block.line + (code or block.text), block.page, "exec"), names)


def check_diff(block):
    """What a Python program is after the change."""
    check_python(block, re.sub(r"(?m)^-.*|^[+ ]", "", block.text))


def check_mlir(block):
    text = block.text
    if block.page == "docs/verifier-rules.md":
        head = next(manual.blocks(block.page))
        if block != head:
            assert f"[{re.findall(r'(?m)^## (.*)', block.before)[-1]}]" in text
            text = head.text + text
        # MLIR would complain of such comments even without --verify-diagnostics.
        Path("block.mlir").write_text(text.replace("// expected-", "// "))
        # The page leaves the notes out, and nothing else.
        printed = shell(
            "dtopt-opt block.mlir --dtopt-pipeline='target=cuda allow-launch-order'"
            " -o /dev/null",
            status=int("expected-error" in text),
        )
        said = re.findall(r"(?m)^block.mlir:(\d+):\d+: (error|warning): (\S+)", printed)
        expected = [
            (str(number + 1), *found.groups())
            for number, line in enumerate(text.splitlines(), 1)
            if (found := re.search(r"expected-(\w+) @below {{(\S+?\])", line))
        ]
        assert said == expected, printed
        return
    if "func.func" in text:
        commands = re.findall(r"(?m)^// RUN. (.*)", text) or ["dtopt-run %s"]
    else:
        text = complete(text, (INPUTS / "frame.mlir").read_text())
        commands = ["dtopt-opt %s --allow-unregistered-dialect"]
    Path("block.mlir").write_text(text)
    for command in commands:
        printed = shell(command.replace("%s", "block.mlir"))
        assert "warning:" not in printed, printed


def check_c(block):
    """Inputs/PAGE.c includes it, and runs the step in Inputs/PAGE.mlir."""
    stem = shlex.quote(str(INPUTS / Path(block.page).stem))
    Path("block.inc").write_text(block.text)
    shell(f"dtopt-compile {stem}.mlir -o step.so")
    shell(
        f"mpicc {stem}.c -Werror -I. -Iinclude -Lbuild/lib"
        " -Wl,-rpath,$PWD:$PWD/build/lib step.so -ldtopt_runtime -ldtopt_mpi -ldtopt_cpu"
    )
    shell("mpirun -n 2 ./a.out")


def check_excerpt(block):
    """Its lines stand in this order in the source that was last linked before it."""
    links = [link for link in manual.LINK.findall(block.before) if ".md" not in link]
    source = manual.resolve(block.page, links[-1])
    lines = map(str.strip, source.read_text().splitlines())
    for line in filter(None, map(str.strip, block.text.splitlines())):
        assert line in lines, f"{source} does not go on with: {line}"


def check_json(block):
    """A plan, or a check's result."""
    Path("block.json").write_text(block.text)
    shell("dtopt report block.json", status=1 if '"fault"' in block.text else 0)


def check_text(block):
    """A formula or a diagram, or else a synopsis, whose options must exist."""
    assert not re.search(r"(?m)^\$ |: error: ", block.text), "make it a console block"
    if tool := re.match(r"dtopt(-\w+| [a-z]+)", block.text):
        usage = shell(f"{tool[0]} --help")
        for option in re.findall(r"(?<![\w-])--?[a-z][\w-]*", block.text):
            assert re.search(rf"{option}(?![\w-])", usage), f"there is no {option}"


CHECKS = {
    "c": check_c,
    "console": check_console,
    "diff": check_diff,
    "json": check_json,
    "mlir": check_mlir,
    "python": check_python,
    "sh": check_sh,
    "text": check_text,
    **dict.fromkeys(["cmake", "cpp", "tablegen"], check_excerpt),
}


def check(block):
    if block.command:
        outputs.append((block, expect(block.text, shell(block.command))))
    elif block.page in PAGES_RUN_ELSEWHERE and block.language in ("python", "diff"):
        assert block.page in manual.read(PAGES_RUN_ELSEWHERE[block.page])
    # The reference's blocks without a language are generated grammars and options.
    elif block.language or not block.page.startswith("docs/reference/"):
        assert block.language in CHECKS, f"nothing checks a {block.language!r} block"
        CHECKS[block.language](block)


def write_outputs(page):
    text = manual.read(page)
    for block, output in reversed(outputs):
        text = block.before + output + text[len(block.before + block.text) :]
    if text != manual.read(page):
        (ROOT / page).write_text(text)


scratch, failures, count = Path.cwd(), 0, 0
for page in manual.pages():
    blocks = list(manual.blocks(page))
    needed = [
        option
        for option, sign in NEEDS.items()
        if any(sign.search(block.text) for block in blocks)
    ]
    if needed != sys.argv[2:]:
        continue
    (scratch / page).mkdir(parents=True)
    os.chdir(scratch / page)
    Path("build").symlink_to(BUILD)
    for folder in "examples", "include":
        Path(folder).symlink_to(ROOT / folder)
    names, outputs = {}, []
    for block in blocks:
        count += 1
        try:
            check(block)
        except AssertionError as problem:
            failures += 1
            print(f"{page}:{block.line}: {problem!s}\n")
    if "UPDATE_MANUAL" in os.environ:
        write_outputs(page)
print(f"{count} blocks, {failures} failed")
assert count and not failures
