"""A worker that plays one rank's part of each case, given as `name:mode`."""

import hashlib

from . import ROOT, abi
from .case import Case
from .compare import mismatch
from .driver import Graph
from .manifest import MODULE, case_folder
from .processes import Report, Task
from .runtime import Gpu, Job


def play(gpu: Gpu, task: Task, name: str, in_graph: bool) -> Report:
    folder = case_folder(ROOT, name, task.ranks)
    case, job = Case.load(folder), Job(gpu, folder / MODULE)
    graph = Graph(gpu.stream, job.call) if in_graph else None
    problems = []
    params, results = hashlib.sha256(), hashlib.sha256()
    for step, call in enumerate(case.calls[task.rank]):
        for key, tensor in call.inputs.items():
            job.write(key, case.tensors[tensor])
        (graph.launch if graph else job.call)()
        outputs = {
            key: gpu.read(job.buffers[key]) for key in [*job.params, *call.expected]
        }
        for key, data in outputs.items():
            (params if key in job.params else results).update(data)
        for key, expected in call.expected.items():
            dtype = abi.TYPES[job.buffers[key].type]
            wanted = case.tensors[expected.tensor]
            if text := mismatch(outputs[key], dtype, wanted, expected.tolerance):
                problems.append(f"rank {task.rank}, step {step}, {key}: {text}")
    if graph:
        graph.destroy()
    job.destroy()
    return {
        "problems": problems,
        "params": params.hexdigest(),
        "results": results.hexdigest(),
    }


def work(task: Task) -> None:
    gpu = task.open_gpu()
    for item in task.items:
        name, mode = item.split(":")
        task.report(play(gpu, task, name, in_graph=mode == "graph"))
