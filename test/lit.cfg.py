# ruff: noqa: F821 (lit defines config and lit_config)
import os
import runpy
import shlex
import shutil
import subprocess
from pathlib import Path

import lit.formats

source, binary = config.dtopt_source_dir, config.dtopt_binary_dir

config.name = "dtopt"
config.test_format = lit.formats.ShTest(execute_external=True)
config.suffixes = [".mlir", ".py", ".test"]
config.excludes = ["Inputs", "Support", "conftest.py", "lit.cfg.py"]
config.test_source_root = f"{source}/test"
config.test_exec_root = f"{binary}/test"

os.environ["MPIEXEC"] = config.environment["MPIEXEC"] = config.mpiexec
environment = runpy.run_path(f"{source}/test/Support/environment.py")
config.environment |= environment["variables"](binary)
config.environment |= {
    "PATH": f"{binary}/bin:{config.llvm_tools_dir}:{os.environ['PATH']}",
    "HOME": os.environ.get("HOME", binary),
    "DTOPT_TEST_UNDER_LIT": "1",
}

config.available_features |= {"large", "thorough"} & lit_config.params.keys()
if "pretrained" in lit_config.params:
    config.available_features.add("pretrained")
    config.environment |= {
        name: value
        for name, value in os.environ.items()
        if name.startswith(("HF_", "SSL_CERT_", "REQUESTS_CA_"))
    }
if Path("/proc/sys/vm/overcommit_memory").read_text().strip() != "1":
    config.available_features.add("refuses-memory")
if " avx2" in Path("/proc/cpuinfo").read_text():
    config.available_features.add("avx2")
if wrapper := lit_config.params.get("rank_wrapper"):
    config.environment["OMPI_MCA_orte_fork_agent"] = wrapper

# For another CMake project, with this build's tools.
configure = shlex.join(
    [
        config.cmake,
        f"-G{config.cmake_generator}",
        f"-DCMAKE_C_COMPILER={config.c_compiler}",
        f"-DCMAKE_CXX_COMPILER={config.cxx_compiler}",
        f"-DCMAKE_CXX_COMPILER_LAUNCHER={config.compiler_launcher}",
        f"-DPython3_EXECUTABLE={config.python}",
    ]
)


def with_variables(settings):
    return shlex.join(["env", *(f"{name}={value}" for name, value in settings.items())])


def on_stand_ins(sdk):
    return with_variables(environment["stand_ins"](sdk, binary))


beside_torch = with_variables(environment["cuda_beside_torch"](binary))

if config.cuda_include_dir:
    config.available_features.add("cuda-stand-ins")
    config.environment["DTOPT_LIBDEVICE"] = config.libdevice

config.substitutions += [
    # What follows runs on the vendors' stand-ins. Python tests also compile for them.
    ("%on_cuda_beside_torch", beside_torch),
    ("%on_cuda", on_stand_ins("cuda")),
    ("%on_xpu", on_stand_ins("xpu")),
    ("%on_legacy", on_stand_ins("xpu-legacy")),
    ("%on_xre5", on_stand_ins("xpu-xre5")),
    ("%on_processor", on_stand_ins("processor")),
    ("%pytest", f"{shlex.quote(config.python)} -m pytest"),
    ("%python", shlex.quote(config.python)),
    ("%run", "timeout 120 dtopt-run"),
    ("%mpirun", shlex.join(environment["MPIRUN"])),
    ("%mpiexec", shlex.quote(config.mpiexec)),
    ("%mpicc", shlex.quote(config.mpicc)),
    ("%cc", shlex.quote(config.c_compiler)),
    ("%cmake", shlex.quote(config.cmake)),
    ("%configure", configure),
    ("%root", shlex.quote(source)),
    ("%build", shlex.quote(binary)),
    # Each part of the file gets the diagnostics that it expects, and no others.
    ("%exactly", "dtopt-opt --split-input-file --verify-diagnostics"),
]


def python_has(*modules):
    check = f"import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, {modules})))"
    return subprocess.run([config.python, "-c", check], check=False).returncode == 0


if not python_has("numpy", "ml_dtypes", "safetensors", "pytest"):
    lit_config.fatal(f"{config.python} needs the packages in test/requirements.txt")
OPTIONAL = ["torch", "paddle", "transformers", "peft", "accelerate", "lightning"]
OPTIONAL += ["pytorch_optimizer", "muonium", "torchtitan", "jax"]
config.available_features |= set(filter(python_has, OPTIONAL))
probe = [config.python, f"{source}/test/Support/hosts.py"]
if subprocess.run(probe, check=False, capture_output=True).returncode == 0:
    config.available_features.add("namespaces")
if chromium := shutil.which("chromium") or shutil.which("google-chrome"):
    config.available_features.add("chromium")
    config.substitutions.append(("%chromium", shlex.quote(chromium)))
