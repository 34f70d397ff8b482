"""dtopt.torch.Optimizer beside the stock optimizers and eager rules."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from eager_library import FUNCTIONS
from eager_rules import Pair, adamw, row_scaled_muon
from torch.nn.utils import clip_grad_norm_
from torch_host import TYPES, TorchHost
from twins import IN_16_BITS, Model, Twins, in_ddp, optimizer_for, weights_of

import dtopt.torch

ways = pytest.mark.parametrize("way", ["bare", "ddp"])


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@ways
def test_steps(launcher, way, dtype):
    def main(device):
        twins = Twins(device, TYPES[dtype], wraps=way == "ddp")
        twins.train()
        twins.compare()

    launcher.with_torch(main, needs_group=way == "ddp")


@pytest.mark.parametrize("way", ["max_grad_norm", "method", "ddp"])
def test_clipping(launcher, way):
    limit = 0.5

    def main(device):
        options = {"max_grad_norm": limit} if way == "max_grad_norm" else {}
        twins = Twins(device, wraps=way == "ddp", **options)
        for _ in range(3):
            twins.backward()
            if way == "method":
                twins.optimizer.clip_grad_norm_(limit)
            if way == "ddp":
                norm = clip_grad_norm_(twins.model.parameters(), limit)
            twins.optimizer.step()
            found = norm if way == "ddp" else twins.optimizer.grad_norm
            wanted = clip_grad_norm_(twins.twin.parameters(), limit).item()
            assert wanted > limit and found.item() == pytest.approx(wanted, 1e-5)
            twins.end_step()
        twins.compare()

    launcher.with_torch(main, needs_group=way == "ddp")


@ways
def test_grad_scaler(launcher, way):
    """Under f16 autocast. The last rank overflows in the second step."""

    def main(device):
        twins = Twins(device, wraps=way == "ddp")
        scaler = torch.amp.GradScaler(device.type, init_scale=256)
        for step, scale in enumerate([256, 256, 128]):
            overflows = step == 1 and twins.rank == twins.size - 1
            factor = 1e9 if overflows else 1
            twins.backward(
                scale=lambda x, f=factor: scaler.scale(x * f), autocasts=True
            )
            assert scaler.get_scale() == scale
            scaler.step(twins.optimizer)
            scaler.update()
            for param in twins.twin.parameters():
                param.grad /= scale
            twins.end_step(is_skipped=step == 1)
        twins.compare(at_least=IN_16_BITS)

    launcher.with_torch(main, needs_group=way == "ddp")


def test_rules(launcher):
    """The library's and the user's, with bf16 state and QK-clip."""

    def main(device):
        groups = [
            {"params": {name: (33, 70)}, "rule": name, "eager": FUNCTIONS[name]}
            for name in ("lion", "lamb", "adafactor")
        ]
        groups.append({"params": {"user": (40, 9)}, "rule": row_scaled_muon})
        Pair(*groups, device=device, cautious=True).train(2)

        group = {"params": {"q": (8, 300), "k": (8, 300)}, "rule": adamw, "lr": 0.01}
        pair = Pair(
            group, dtype=torch.bfloat16, device=device, state_dtype=torch.bfloat16
        ).train(2, 2**-8)
        saved, params = pair.optimizer.state_dict(), pair.params
        pair.optimizer.close()
        clip = dtopt.torch.QKClip([dtopt.torch.Attention(*params.values(), heads=2)])
        pair.optimizer = dtopt.torch.Optimizer(
            params.items(), rule=adamw, state_dtype=torch.bfloat16, qk_clip=clip
        )
        pair.optimizer.load_state_dict(saved)
        clip.observe(0, torch.tensor([400.0, 1.0], device=device))
        pair.step()
        for twin in pair.twins.values():
            twin[:4] /= 2
        pair.compare(2**-8)

    launcher.with_torch(main)


def test_overlap_on_another_stream(launcher):
    """With accumulation, and a layer that one step leaves out."""

    def main(device):
        twins = Twins(device, overlap=True, pipeline={"comm_buffer_mb": 0.01})
        with contextlib.ExitStack() as stack:
            if device.type == "cuda":
                torch.cuda.synchronize()
                stack.enter_context(torch.cuda.stream(torch.cuda.Stream()))
            for step in range(3):
                with twins.optimizer.no_sync():
                    twins.backward(uses_side=step != 1)
                twins.backward(uses_side=step != 1)
                twins.optimizer.step()
                twins.end_step()
            twins.compare()

    launcher.with_torch(main)


@ways
def test_the_host_does_not_wait(launcher, way):
    def main(device):
        twins = Twins(device, wraps=way == "ddp", max_grad_norm=1e6)
        twins.train(2)
        twins.backward()
        if device.type == "cuda":
            # About two seconds.
            torch.cuda._sleep(3_000_000_000)
        twins.optimizer.step()
        assert device.type != "cuda" or not torch.cuda.current_stream().query()
        twins.end_step()
        twins.compare()

    launcher.with_torch(main, needs_group=way == "ddp")


def test_a_graph_of_the_whole_iteration(launcher):
    """Its replays follow a scheduler."""

    def train(device, is_captured):
        torch.manual_seed(0)
        model = torch.nn.Linear(64, 64, device=device)
        rank = dist.get_rank() if dist.is_initialized() else 0
        batch = torch.randn(8, 64, device=device) + rank
        optimizer = dtopt.torch.Optimizer(model.parameters(), max_grad_norm=1.0)
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=9)

        def iterate():
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()

        for step in range(6):
            if step == 2 and is_captured:
                iterate = TorchHost.capture_on(device, iterate)
            iterate()
            scheduler.step()
        return weights_of(model)

    def main(device):
        if device.type == "cuda":
            torch.cuda.set_stream(torch.cuda.Stream())
        torch.testing.assert_close(train(device, True), train(device, False))

    launcher.with_torch(main)


def test_a_model_that_moves_later(launcher):
    def main(device):
        twins = Twins("cpu", torch.float64)
        twins.model.to(device, torch.float32)
        if dist.is_initialized():
            twins.wrapper = in_ddp(twins.model)
        twins.train()
        twins.compare()

    launcher.with_torch(main)


def through_a_file(model, optimizer):
    optimizer.save("saved")
    return lambda _, fresh: fresh.load("saved")


def through_state_dict(model, optimizer):
    """Rank 0 asks alone, while the others wait in a collective."""
    if not dist.is_initialized() or dist.get_rank() == 0:
        torch.save([model.state_dict(), optimizer.state_dict()], "saved")
    if dist.is_initialized():
        dist.barrier()

    def load(*both):
        states = torch.load("saved", model.up.weight.device, weights_only=False)
        for one, state in zip(both, states, strict=True):
            one.load_state_dict(state)

    return load


def through_dcp(model, optimizer):
    def state_of(model, optimizer):
        return {"model": model, "optimizer": dtopt.torch.ShardedState(optimizer)}

    dcp.save(state_of(model, optimizer), checkpoint_id="saved")
    return lambda *both: dcp.load(state_of(*both), checkpoint_id="saved")


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
@pytest.mark.parametrize("save", [through_a_file, through_state_dict, through_dcp])
def test_resume(launcher, save):
    def main(device):
        def go_on(model, optimizer):
            for seed in range(2):
                model(10 * seed + twins.rank).backward()
                optimizer.step()
                optimizer.zero_grad()
            return weights_of(model)

        twins = Twins(device, torch.bfloat16)
        twins.train(2)
        load = save(twins.model, twins.optimizer)
        wanted = go_on(twins.model, twins.optimizer)
        model = Model().to(device, torch.bfloat16)
        optimizer = optimizer_for(model)
        load(model, optimizer)
        assert go_on(model, optimizer).equal(wanted), "it ends on other bits"

    launcher.with_torch(main)


@pytest.mark.parametrize("ranks", [2])
def test_replicas_that_differ(launcher):
    def main(device):
        twins = Twins(device)
        twins.train(1)
        twins.backward()
        clip_grad_norm_(twins.model.parameters(), 0.01)
        with pytest.raises(dtopt.Error, match="changed after the backward pass"):
            twins.optimizer.step()
        twins.optimizer.zero_grad()
        twins.backward()
        twins.model.down.weight.detach()[-1, -1] += twins.rank
        with pytest.raises(dtopt.Error, match="weight' differs between rank 0"):
            twins.optimizer.step()

    launcher.with_torch(main)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_script_exits_cleanly(launcher):
    """Forks skip Python's and CUDA's clean-up, which here meet a live optimizer."""
    script = Path(__file__).parent / "Inputs/script.py"
    environment = {"PYTHONPATH": os.pathsep.join(sys.path)}

    def main(device):
        command = [sys.executable, script, str(device)]
        subprocess.run(command, env=os.environ | environment, check=True)

    launcher.as_torchrun(main)
