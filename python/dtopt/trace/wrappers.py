# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Does for DDP, FSDP and meshes what they would do, had they seen a GPU."""

import functools
import os
import sys
from types import ModuleType
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.nn.parallel import DistributedDataParallel
from torch.utils._pytree import tree_map_only

from .device_mode import classify, show
from .link import frames_from
from .patching import edit_arguments, on_import, replace
from .places import GPU_TYPE, Places, join


def _adapt_ddp(places: Places) -> None:
    build, forward = DistributedDataParallel.__init__, DistributedDataParallel.forward

    @functools.wraps(build)
    def build_on_cpu(
        ddp: Any,
        module: torch.nn.Module,
        device_ids: list[object] | None = None,
        output_device: object = None,
        *args: object,
        **kwargs: object,
    ) -> None:
        place = join(list(map(places.of, module.parameters())))
        with places.assuming(place):
            build(ddp, module, None, None, *args, **kwargs)
        if isinstance(place, int):
            ddp.device_type = GPU_TYPE
        ddp._dtopt_device = device_ids[0] if device_ids else None

    @functools.wraps(forward)
    def move_and_forward(ddp: Any, *args: object, **kwargs: object) -> object:
        if (device := ddp._dtopt_device) is not None:
            given = args, kwargs
            args, kwargs = tree_map_only(torch.Tensor, lambda t: t.to(device), given)
        return forward(ddp, *args, **kwargs)

    DistributedDataParallel.__init__ = build_on_cpu
    DistributedDataParallel.forward = move_and_forward


def _adapt_meshes(places: Places) -> None:
    def choose_device(given: dict[str, Any]) -> None:
        files = (file for file, _, _ in frames_from(sys._getframe()))
        # With no mesh given, fully_shard makes one of the machine's accelerators.
        is_default = any(file.endswith("_fsdp_init.py") for file in files)
        if is_default or isinstance(places.read(given["device_type"]), int):
            given["device_type"] = GPU_TYPE
            if not places.is_initialized:
                places.select(int(os.environ.get("LOCAL_RANK", "0")))

    def get_type(mesh: Any) -> object:
        is_script = classify(sys._getframe(1).f_code.co_filename) == "script"
        return show(places, mesh._device_type) if is_script else mesh._device_type

    edit_arguments(DeviceMesh, "__init__", choose_device)
    DeviceMesh.device_type = property(
        get_type, lambda mesh, kind: setattr(mesh, "_device_type", kind)
    )


def _adapt_fsdp2(places: Places) -> None:
    def adapt(module: ModuleType) -> None:
        original = module._get_device_from_mesh

        def find_device(mesh: Any) -> object:
            is_on_gpus = mesh._device_type is GPU_TYPE
            return places.stand_in(places.current) if is_on_gpus else original(mesh)

        replace(module, "_get_device_from_mesh", find_device)

    on_import("torch.distributed.fsdp._fully_shard._fsdp_init", adapt)


def _adapt_fsdp1(places: Places) -> None:
    # Offloading to the CPU waits for its streams.
    torch.cpu.Stream.synchronize = lambda _: None

    def move(given: dict[str, Any]) -> None:
        place = places.read(given["device_id"])
        if given["device_id"] is None:
            place = join(list(map(places.of, given["module"].parameters())))
            place = place if isinstance(place, int) else places.read("cuda")
        if isinstance(place, int):
            given["device_id"] = places.stand_in(places.resolve(place))

    on_import(
        "torch.distributed.fsdp.fully_sharded_data_parallel",
        lambda module: edit_arguments(
            module.FullyShardedDataParallel, "__init__", move
        ),
    )


def install(places: Places) -> None:
    _adapt_ddp(places)
    _adapt_meshes(places)
    _adapt_fsdp1(places)
    _adapt_fsdp2(places)
