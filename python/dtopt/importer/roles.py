# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Says what each parameter of a model is for. It needs no framework."""

import enum
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from dtopt.importer.wrappers import Adapter, find_adapters, plain

# A "transposed" layer is a linear one that stores its weight as [in, out].
Owner = Literal["embedding", "linear", "transposed", "convolution", "norm"]


class Role(enum.Enum):
    MATRIX = "matrix"
    EXPERT = "expert"
    EMBEDDING = "embedding"
    HEAD = "head"
    ROUTER = "router"
    OTHER = "other"

    @property
    def suits_muon(self) -> bool:
        """Muon is for hidden matrices: those that map features to features."""
        return self in (Role.MATRIX, Role.EXPERT)


@dataclass(frozen=True)
class Parameter:
    name: str
    shape: tuple[int, ...]
    owner: Owner | None = None
    """The kind of layer that it belongs to, if that is known."""
    aliases: tuple[str, ...] = ()
    """The other names of a tied weight."""

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, *self.aliases)


_OWNERS: dict[Owner, str] = {
    "transposed": r"Conv1D",
    "embedding": r".*Embedding|EmbeddingBag",
    "linear": r".*Linear",
    "convolution": r"Conv(Transpose)?[123]d",
    "norm": r".*Norm([123]d)?",
}
_EXPERTS = re.compile(
    r"(?:^|\.)(?:(?:local_|routed_|deepspeed_)?experts\.|expert[._]?(?=\d+\.))"
)
_EXPERT_NUMBER = re.compile(_EXPERTS.pattern + r"(?:expert_)?(\d{1,9})\.")
_LAYER = re.compile(r"(?:^|\.)(\d{1,9})\.")
_MOE = re.compile(r"(?:^|[._])(?:moe|experts?)[._]")
_EMBEDDING = re.compile(
    r"wte|wpe|shared|relative_attention_bias|(.*_)?(cls|mask|register)_tokens?"
    r"|(.*_)?(emb|embs|embed|embeds|embedding|embeddings)|embed_(tokens|positions|in)"
)
_HEAD = re.compile(
    r"(.*_)?head|out|output|output_(layer|proj|projection)|proj_out|embed_out"
    r"|unembed(ding)?|classifier|score|fc|qa_outputs|seq_relationship|(to_)?logits"
)
_NORM_OR_BIAS = re.compile(r"(.*_)?bias|.*norm\d*|ln(_.*|\d*)")


def owner_of(layer: object) -> Owner | None:
    """The kind of a framework's layer, by the names of its class and its bases."""
    for base in type(layer).__mro__:
        for owner, pattern in _OWNERS.items():
            if re.fullmatch(pattern, base.__name__):
                return owner
    return None


def leaf_of(name: str) -> str:
    """What a parameter or its layer is called: `q_proj` of `attn.q_proj.weight`."""
    return name.lower().removesuffix(".weight").rpartition(".")[2]


def layer_of(name: str) -> tuple[str, int] | None:
    """The list of repeated blocks that a name lies in, and its place there."""
    found = _LAYER.search(name)
    if not found or _EXPERTS.search(name[: found.start() + 1]):
        return None
    return name[: found.start()], int(found[1])


def expert_number(name: str) -> re.Match[str] | None:
    """Where the name of one expert's tensor has its number, as group 1."""
    return _EXPERT_NUMBER.search(name)


def belongs_to_experts(parameter: Parameter) -> bool:
    """Routed experts' matrices and biases. Shared experts are dense layers."""
    if _EXPERTS.search(parameter.name):
        return True
    is_stack = len(parameter.shape) == 3 and parameter.owner != "convolution"
    return is_stack and _MOE.search(parameter.name) is not None


def names_embedding(name: str) -> bool:
    return _EMBEDDING.fullmatch(leaf_of(name)) is not None


def is_norm_or_bias(parameter: Parameter) -> bool:
    """Any vector counts, and so does a stack of experts' biases."""
    if len(parameter.shape) < 2 or parameter.owner == "norm":
        return True
    return _NORM_OR_BIAS.fullmatch(leaf_of(plain(parameter.name))) is not None


def _is_matrix(parameter: Parameter) -> bool:
    shape = parameter.shape
    if is_norm_or_bias(parameter) or leaf_of(parameter.name) == "a_log":
        return False
    if len(shape) == 3:
        # Muon takes it for a stack of matrices, which a 1D convolution is not.
        is_stack = belongs_to_experts(parameter) or parameter.owner == "linear"
        return is_stack and min(shape[1:]) > 1
    if len(shape) > 3 and parameter.owner == "linear":
        # Muon would take a stack of stacks for one matrix, with a row for each expert.
        return False
    return len(shape) > 1 and min(shape[:2]) > 1


def _is_embedding(parameter: Parameter) -> bool:
    if len(parameter.shape) < 2 or parameter.owner == "norm":
        return False
    if parameter.owner == "embedding":
        return True
    if any(map(names_embedding, parameter.aliases)):
        return True
    if parameter.owner in ("linear", "transposed"):
        return False
    name = parameter.name
    if leaf_of(name) == "shared":  # T5's table; inside a block it is a shared expert.
        return layer_of(name) is None
    return names_embedding(name) or "patch_embed" in name


def _is_router(name: str, moe_blocks: set[str]) -> bool:
    """A `gate` beside experts routes. Elsewhere it is half of a gated MLP."""
    if re.search(r"(?:^|\.)(router|shared_expert_gate)(\.|$)", name):
        return True
    found = re.fullmatch(r"(.*\.|)gate(\.wg)?(\.weight|_weight)?", name)
    return bool(found and found[1] in moe_blocks)


def _moe_block_of(name: str) -> str:
    """The path of the block that holds an expert's tensor, with its last dot."""
    found = _EXPERTS.search(name)
    path = name[: found.start()] if found else name.rpartition(".")[0]
    return path + "." if path else ""


def classify(parameters: Iterable[Parameter]) -> dict[str, Role]:
    """The role of each parameter, by its name. Give them in the model's order.

    A head that is tied to an embedding counts as the embedding. Under PEFT, a copy
    has the role of its original, and an adapter that of the layer that it adapts.
    """
    parameters = list(parameters)
    adapters = find_adapters(p.name for p in parameters)
    bare: dict[str, Parameter] = {}
    for p in parameters:
        if p.name not in adapters:
            name, *aliases = map(plain, p.names)
            bare.setdefault(name, replace(p, name=name, aliases=tuple(aliases)))
    moe_blocks = {
        _moe_block_of(plain(p.name)) for p in parameters if belongs_to_experts(p)
    }
    of_bare = {name: _role_of(p, moe_blocks) for name, p in bare.items()}
    _find_head_by_shape(list(bare.values()), of_bare)
    tied = {alias: of_bare[p.name] for p in bare.values() for alias in p.aliases}
    of_layers = tied | of_bare
    roles = {}
    for p in parameters:
        if p.name in adapters:
            role = _role_of_adapter(p, adapters[p.name], of_layers, moe_blocks)
        else:
            role = of_bare[plain(p.name)]
        is_head = role is Role.MATRIX and _is_in_saved_head(p.name)
        roles[p.name] = Role.HEAD if is_head else role
    return roles


def _role_of(parameter: Parameter, moe_blocks: set[str]) -> Role:
    name = parameter.name
    if _is_embedding(parameter):
        return Role.EMBEDDING
    if len(parameter.shape) == 2 and _is_router(name, moe_blocks):
        return Role.ROUTER
    if not _is_matrix(parameter):
        return Role.OTHER
    if belongs_to_experts(parameter):
        return Role.EXPERT
    return Role.HEAD if _names_head(name) else Role.MATRIX


def _role_of_adapter(
    parameter: Parameter, adapter: Adapter, roles: dict[str, Role], moe_blocks: set[str]
) -> Role:
    """The adapted weight may be missing, as in an adapter's file, or packed."""
    if is_norm_or_bias(parameter):
        return Role.OTHER
    if "embedding" in adapter.part:
        return Role.EMBEDDING
    name = adapter.weights[0]
    role = _role_of(replace(parameter, name=name, aliases=()), moe_blocks)
    is_at_an_end = roles.get(name) in (Role.EMBEDDING, Role.HEAD)
    return roles[name] if is_at_an_end and role is not Role.HEAD else role


def _names_head(name: str) -> bool:
    return layer_of(name) is None and _HEAD.fullmatch(leaf_of(name)) is not None


def _is_in_saved_head(name: str) -> bool:
    """PEFT keeps a task's head whole, though it may have several layers."""
    found = re.match(r"(.*?)\.(modules_to_save|original_module)\.", name)
    return found is not None and _names_head(found[1])


def _find_head_by_shape(parameters: list[Parameter], roles: dict[str, Role]) -> None:
    """Whatever its name, a lone last matrix with a row for each token is the head."""
    tables = [p.shape for p in parameters if roles[p.name] is Role.EMBEDDING]
    tokens = max((shape[0] for shape in tables if len(shape) == 2), default=None)
    matrices = [p for p in parameters if roles[p.name] is Role.MATRIX]
    candidates = [p for p in matrices if p.shape[0] == tokens and len(p.shape) == 2]
    if not candidates or Role.HEAD in roles.values():
        return
    last = candidates[-1]
    is_apart = len(candidates) == 1 or layer_of(last.name) is None
    if is_apart and (last is matrices[-1] or layer_of(last.name) is None):
        roles[last.name] = Role.HEAD
