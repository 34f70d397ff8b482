"""A worker that times dtopt beside PyTorch, on the same weights and gradients.

Both sides step on gradients that stay as they are, so neither pays for zeroing them.
Timed modules that end in `-small` have PyTorch on the CPU.
"""

import math
import struct
import time
from collections.abc import Callable
from typing import Any

from . import ROOT, UnavailableError, abi
from .manifest import MODULE, Manifest, timed_folder
from .processes import Report, Task
from .runtime import Buffer, Gpu, Job

try:
    import torch
except (ImportError, OSError) as error:
    raise UnavailableError(
        f"the timing needs PyTorch 2.9 or later ({error}); install it, or pass "
        "--only results"
    ) from None

LR = 1e-3
ROUNDS = 9
# A round is so many steps with no wait between them, as in training.
STEPS = {"adamw": 10, "muon": 2}


class Contest:
    def __init__(self, gpu: Gpu, name: str) -> None:
        self.gpu, self.name = gpu, name
        self.rule, _, small = name.partition("-")
        self.device = "cpu" if small else "cuda"
        self.rounds, self.steps = (2, 1) if small else (ROUNDS, STEPS[self.rule])
        self.shapes = Manifest.load().timed[name]
        self.elements = sum(map(math.prod, self.shapes))

    def synchronize(self) -> None:
        self.gpu.synchronize()
        if self.device == "cuda":
            torch.cuda.synchronize()

    def draw(self, index: int, is_gradient: bool) -> torch.Tensor:
        random = torch.Generator(self.device).manual_seed(2 * index + is_gradient)
        normal = torch.randn(self.shapes[index], generator=random, device=self.device)
        return 0.02 * normal

    def give(self, buffer: Buffer, tensor: torch.Tensor) -> None:
        if self.device == "cpu":
            values = tensor.flatten().tolist()
            self.gpu.write(buffer, struct.pack(f"{len(values)}f", *values))
            return
        self.synchronize()
        self.gpu.copy(buffer.address, tensor.data_ptr(), buffer.size)
        self.synchronize()

    def take(self, buffer: Buffer) -> torch.Tensor:
        if self.device == "cpu":
            data = bytearray(self.gpu.read(buffer))
            return torch.frombuffer(data, dtype=torch.float32)
        tensor = torch.empty(buffer.elements, device=self.device)
        self.synchronize()
        self.gpu.copy(tensor.data_ptr(), buffer.address, buffer.size)
        self.synchronize()
        return tensor

    def race(self, sides: dict[str, Callable[[], Any]]) -> dict[str, list[float]]:
        """Seconds per step in each round. The sides take turns, so that they share
        any drift of the clocks, and the first round only warms up."""
        seconds: dict[str, list[float]] = {side: [] for side in sides}
        for _ in range(1 + self.rounds):
            for side, step in sides.items():
                self.synchronize()
                start = time.perf_counter()
                for _ in range(self.steps):
                    step()
                self.synchronize()
                seconds[side].append((time.perf_counter() - start) / self.steps)
        return {side: times[1:] for side, times in seconds.items()}

    def differences(self, job: Job, params: list[torch.Tensor]) -> list[float]:
        """How far each parameter is from PyTorch's, over how far that has moved."""
        found = []
        for index, (name, theirs) in enumerate(zip(job.params, params, strict=True)):
            ours = self.take(job.buffers[name]).view_as(theirs)
            moved = (theirs - self.draw(index, is_gradient=False)).norm()
            found.append(float((ours - theirs).norm() / moved))
        return found

    def run(self) -> Report:
        job = Job(self.gpu, timed_folder(ROOT, self.name) / MODULE)
        params = []
        for index, name in enumerate(job.params):
            param = self.draw(index, is_gradient=False)
            param.grad = self.draw(index, is_gradient=True)
            params.append(param)
            self.give(job.buffers[name], param)
            job.note_written(name)
            self.give(job.buffers[f"{name}.grad"], param.grad)
        job.write("arg0", struct.pack("f", LR))
        job.call(b"sync")

        sides: dict[str, Callable[[], Any]] = {"dtopt": job.call}
        pair = []
        if self.rule == "adamw":
            sides["torch"] = torch.optim.AdamW(params, lr=LR, fused=True).step
            f32 = abi.TYPES.index("f32")
            to, source = pair = [self.gpu.allocate(f32, self.elements) for _ in "ab"]
            # Memory full of zeros draws less power than real data.
            self.give(source, torch.cat([param.flatten() for param in params]))
            sides["copy"] = lambda: self.gpu.copy(to.address, source.address, to.size)
        else:
            sides["torch"] = torch.optim.Muon(params, lr=LR).step
        seconds = self.race(sides)
        differences = self.differences(job, params)
        job.destroy()
        for buffer in pair:
            self.gpu.release(buffer)
        return {
            "rule": self.rule,
            "tensors": len(params),
            "elements": self.elements,
            "steps_per_round": self.steps,
            "seconds": seconds,
            "differences": differences,
            "torch": f"{torch.__version__} (CUDA {torch.version.cuda})",
        }


def work(task: Task) -> None:
    gpu = task.open_gpu()
    for name in task.items:
        contest = Contest(gpu, name)
        if contest.device == "cuda" and not torch.cuda.is_available():
            raise UnavailableError(
                f"PyTorch {torch.__version__} cannot use the GPU; install a build for "
                "a CUDA version that the driver runs"
            )
        if contest.rule == "muon" and not hasattr(torch.optim, "Muon"):
            raise UnavailableError(
                f"PyTorch {torch.__version__} has no torch.optim.Muon; install 2.9 or "
                "later"
            )
        task.report(contest.run())
        torch.cuda.empty_cache()
