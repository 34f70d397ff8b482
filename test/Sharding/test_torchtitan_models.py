"""torchtitan's engine, with only the optimizer changed, ends where its AdamW does."""
# REQUIRES: torch, torchtitan
# RUN: %pytest %s
# ruff: noqa: E402 (its modules read the device as they are imported)

from dataclasses import dataclass, field, replace
from unittest import mock

import torch
import torchtitan.tools.utils
from torch.distributed.fsdp import FSDPModule
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.debug import _clear_sharding_prop_cache
from trainers import (
    DEVICE,
    as_under_torchrun,
    beside_twin,
    check_near,
    compare,
    compare_muon,
    flat,
)

import dtopt.torch


def attention(q, k, v, *_, scale, enable_gqa=False, **__):
    """For one document."""
    heads = (x.transpose(0, 1).float() for x in (q, k, v))
    return (
        torch.nn.functional.scaled_dot_product_attention(
            *heads, is_causal=True, scale=scale, enable_gqa=enable_gqa
        )
        .transpose(0, 1)
        .to(q.dtype)
    )


def add_product(term, a, b, dtype, *, out, **factors):
    return torch.addmm(term, a.to(dtype), b.to(dtype), out=out, **factors)


# torchtitan takes a machine without a GPU for one with CUDA.
if DEVICE == "cpu":
    torchtitan.tools.utils.device_type = "cpu"
    torchtitan.tools.utils.device_module = mock.MagicMock()
    torchtitan.tools.utils.get_local_device = lambda: torch.device("cpu")
    # Only CUDA has products with an `out_dtype`.
    kernels = torch.library.Library("aten", "IMPL")
    kernels.impl("mm.dtype", lambda a, b, dtype: a.to(dtype) @ b.to(dtype), "CPU")
    kernels.impl("addmm.dtype_out", add_product, "CPU")

from torchtitan import training_engine
from torchtitan.components.checkpointer import CheckpointManager
from torchtitan.components.data.types import TokenizedTrainingMicrobatch
from torchtitan.components.loss import ChunkedLossWrapper, CrossEntropyLoss
from torchtitan.components.optim import LRSchedulersContainer, Optim
from torchtitan.components.optim.optimizer import (
    AdamW,
    BaseOptimizer,
    OptimizersContainer,
)
from torchtitan.config.configs import DebugConfig, TrainingConfig
from torchtitan.config.parallelism import ParallelismConfig
from torchtitan.models.common import CosSinRoPE
from torchtitan.models.common.attention import attention as attention_module
from torchtitan.models.llama3 import flavors as llama3
from torchtitan.models.qwen3 import flavors as qwen3

if DEVICE == "cpu":
    training_engine.build_device_memory_monitor = mock.Mock()
# Its own attention needs a GPU, and from the H100 on a further package.
attention_module._varlen_attn = attention
torchtitan.tools.utils.get_cuda_flash_attention_impl = lambda: None

TOKENS, STEPS = 32, 4
# torchtitan's defaults.
ADAMW = {"lr": 8e-4, "betas": (0.9, 0.95), "weight_decay": 0.1}


class Dtopt(dtopt.torch.Optimizer, BaseOptimizer):
    @dataclass(kw_only=True, slots=True)
    class Config(BaseOptimizer.Config):
        options: dict = field(default_factory=dict)

    def __init__(self, config, *, params):
        super().__init__(params, **config.options)


class WithGroups(OptimizersContainer):
    """For `param_groups`, which takes the model."""

    @dataclass(kw_only=True, slots=True)
    class Config(OptimizersContainer.Config):
        make: object

    def __init__(self, config, *, model_parts, enable_cuda_graph):
        self.model_parts = model_parts
        self.optimizers = [config.make(part) for part in model_parts]
        self._post_init([p for part in model_parts for p in part.parameters()])


def with_adamw(model):
    return dtopt.torch.Optimizer(model.named_parameters(), **ADAMW)


def container_of(kind):
    if kind is torch.optim.AdamW:
        return OptimizersContainer.Config(optimizers=[AdamW.Config(pattern=".*")])
    if kind is dtopt.torch.Optimizer:
        return OptimizersContainer.Config(
            optimizers=[Dtopt.Config(pattern=".*", options=ADAMW)]
        )
    return WithGroups.Config(make=kind)


def llama(parallelism):
    """One layer of the debug model."""
    config = llama3.build_model_config(
        "debugmodel", parallelism=parallelism, seq_len=TOKENS
    )
    return replace(config, layers=config.layers[:1], local_compile_regions=[])


def moe(parallelism):
    """Qwen3's debug model, with one smaller layer."""
    config = qwen3.build_model_config(
        "debugmodel_moe", parallelism=parallelism, seq_len=TOKENS
    )
    layers = qwen3._build_qwen3_moe_layers(
        n_layers=1,
        dim=config.dim,
        n_heads=4,
        n_kv_heads=2,
        head_dim=32,
        moe_hidden_dim=64,
        num_experts=4,
        top_k=2,
        attn_backend="varlen",
        rope=CosSinRoPE.Config(dim=32, max_context_length=TOKENS),
        enable_sp=parallelism.enable_sequence_parallel,
        enable_ep=parallelism.expert_parallel_degree > 1,
    )
    return replace(config, layers=layers, local_compile_regions=[])


def batch(step, rank):
    generator = torch.Generator().manual_seed(step * 100 + rank)
    tokens = torch.randint(2048, (TOKENS + 1,), generator=generator)
    return TokenizedTrainingMicrobatch(
        input=tokens[:-1],
        labels=tokens[1:],
        positions=torch.arange(TOKENS),
        padding_mask=torch.zeros(TOKENS, dtype=torch.bool),
        loss_token_counts=torch.tensor(TOKENS),
        routing_token_counts=torch.tensor([TOKENS]),
    )


def new_engine(kind, folder, resumes, model, degrees, precision):
    # It would hand out the last engine's meshes, which FSDP tells from equal ones.
    _clear_sharding_prop_cache()
    parallelism = ParallelismConfig(**degrees)
    described = model(parallelism)
    config = training_engine.TrainingEngine.Config(
        optim=Optim.Config(
            optimizer=container_of(kind),
            lr_scheduler=LRSchedulersContainer.Config(warmup_steps=2),
        ),
        training=TrainingConfig(
            num_tokens_per_microbatch_per_dp_rank=TOKENS,
            max_context_length=TOKENS,
            steps=STEPS,
            mixed_precision_param=precision,
        ),
        parallelism=parallelism,
        checkpointer=CheckpointManager.Config(
            interval=2, load_step=2 if resumes else -1, load_only=resumes
        ),
        debug=DebugConfig(seed=0, deterministic=DEVICE != "cpu"),
        loss=ChunkedLossWrapper.Config(
            loss_fn=CrossEntropyLoss.Config(global_vocab_size=2048)
        ),
    )
    engine = config.build(
        model_config=described, max_num_documents=1, output_dir=folder
    )
    engine.initialize(hf_assets_path=None)
    for module in engine.model_parts[0].modules() if DEVICE == "cpu" else ():
        # gloo has no PREMUL_SUM.
        if isinstance(module, FSDPModule):
            module.set_force_sum_reduction_for_comms(True)
    return engine


def train(kind, folder, resumes, **setup):
    engine = new_engine(kind, folder, resumes, **setup)
    [model] = engine.model_parts
    start = flat(model)
    assert engine.load_checkpoint() == resumes
    data = engine.parallelism_context.get_optional_mesh("loss")
    rank, count = (data.get_local_rank(), data.size()) if data else (0, 1)
    for step in range(engine.num_completed_steps, STEPS):
        engine.forward_backward(
            microbatch_groups=[[batch(step, rank)]],
            global_loss_token_counts=TOKENS * count,
            global_routing_token_counts=torch.tensor([TOKENS * count]),
        )
        assert engine.optim_step() > engine.config.optim.max_norm, "nothing is clipped"
        if step == 1:
            engine.save_checkpoint()
    engine.close()
    assert all(isinstance(param, DTensor) for param in model.parameters())
    return start, flat(model)


def check(model, precision="bfloat16", **degrees):
    """Products in bf16, as the experts' always are, magnify a weight's last bit."""
    label = f"{model.__name__} {precision} {degrees} "
    setup = {"model": model, "degrees": degrees, "precision": precision}
    compare(train, label, 0.05, **setup)
    twin = model(ParallelismConfig()).build().to(DEVICE)
    stock = torch.optim.AdamW(twin.parameters(), **ADAMW)
    start, end = beside_twin(train, with_adamw, stock, f"{label}twin", **setup)
    check_near(f"{label}on the same gradients", end, flat(twin), start)
    compare_muon(train, twin, label, **setup)


def under_fsdp():
    check(llama)
    check(moe, expert_parallel_degree=2)


def test_under_fsdp():
    as_under_torchrun(under_fsdp)


def test_with_tensor_parallelism():
    as_under_torchrun(lambda: check(llama, "float32", tensor_parallel_degree=2), 4)


def test_with_tensor_and_expert_parallelism():
    degrees = {"tensor_parallel_degree": 2, "expert_parallel_degree": 2}
    as_under_torchrun(lambda: check(moe, **degrees), 4)
