"""The optimizer."""

import contextlib
import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.amp.grad_scaler import OptState

from .._compiler import Option
from ..diagnostics import Error
from ..optimizer.checks import check_keywords
from ..optimizer.specs import together
from . import options, saved, state
from .communicator import Communicator
from .options import Group
from .step import Choices, Step, form_of

# Only with the scaler itself can `step` make all ranks' scales move together.
warnings.filterwarnings("ignore", "GradScaler is going to stop passing itself")


class Optimizer(torch.optim.Optimizer):
    """SGD, AdamW and Muon, sharded over the ranks. It syncs the gradients itself.

    A group has a "rule", the keys of PyTorch's optimizer of that name, and perhaps
    "color", "process_group", "divisor" and "split". Keywords give their defaults.
    The ranks of `process_group` make the optimizer together, and call `step`,
    `clip_grad_norm_`, `state_dict`, `save` and `load` together. See docs/pytorch.md.
    """

    _step_supports_amp_scaling = True
    patience = 300.0
    """Seconds after which a rank that saves or loads stops waiting for the others."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        *,
        process_group: object = None,
        max_grad_norm: float | None = None,
        overlap: bool = False,
        find_unused_parameters: bool = True,
        pipeline: Mapping[str, Option] | None = None,
        **defaults: object,
    ) -> None:
        check_keywords(defaults, options.KNOWN)
        if max_grad_norm is not None and not max_grad_norm > 0:
            raise ValueError(f"max_grad_norm must be positive, and is {max_grad_norm}")
        self._given = {"lr": lr, **defaults}
        self._choices = Choices(
            dict(pipeline or {}), overlap, find_unused_parameters, max_grad_norm
        )
        self._step: Step
        self.grad_norm: torch.Tensor | None = None
        """The norm before clipping, if the last step measured it."""
        super().__init__(params, {})
        tensors = [param for group in self.param_groups for param in group["params"]]
        if not tensors:
            raise ValueError("the optimizer got no parameters")
        if int(os.environ.get("WORLD_SIZE", "1")) > 1 and not dist.is_initialized():
            raise Error(
                "this process is one of several, and would train alone; call "
                "torch.distributed.init_process_group() before making the optimizer"
            )
        device = tensors[0].device if tensors[0].is_cuda else "cpu"
        self._host = Communicator(process_group, device)
        self._meetings = self._host.meetings
        self._compile()

    def _compile(self) -> None:
        """Keeps any state that there is."""
        before = getattr(self, "_step", None)
        states = state.gather(before) if before else {}
        if before and (before.is_measured or before.marks.have_begun):
            raise Error("the groups changed while their gradients were being synced")
        if before:
            before.views.drop_untouched()
        self._step = Step(self._host, self.param_groups, self._choices, set(states))
        if before:
            before.views.release()
            state.scatter(self._step, states)
        # Schedulers look here for "betas" or "momentum".
        rules = {group["rule"] for group in self.param_groups}
        rule = min(rules - {"adamw"}, default="adamw")
        self.defaults = {
            k: self._given.get(k, v) for k, v in options.DEFAULTS[rule].items()
        }
        self.state.clear()
        for slot in self._step.slots:
            self.state[slot.param] = {
                key: tuple(piece.state[key] for piece in slot.pieces if key != "step")
                for key in ("step", *slot.live.state_names)
            }

    def _follow_groups(self) -> None:
        step = self._step
        if [form_of(group) for group in self.param_groups] != step.forms or any(
            param.requires_grad for param in step.frozen
        ):
            self._compile()

    def add_param_group(self, param_group: Group) -> None:
        """After the start, all ranks call this, and the step is compiled anew."""
        if isinstance(param_group, dict):
            options.complete(param_group, self._given)
        shown, self.defaults = self.defaults, {}
        try:
            super().add_param_group(param_group)
        finally:
            self.defaults = shown
        if hasattr(self, "_step"):
            try:
                self._compile()
            except Exception:
                self.param_groups.pop()
                raise

    @property
    def plan(self) -> dict[str, Any]:
        """The compiler's report: owners, buckets and memory."""
        return self._step.engine.compiled.plan

    def clip_grad_norm_(self, max_norm: float) -> torch.Tensor:
        """Syncs the gradients and clips them by their norm over all ranks.

        It gives the norm before clipping. If that is not finite, all ranks skip the
        next step. Until then, `.grad` has no meaning.
        """
        if not max_norm >= 0:
            raise ValueError(f"max_norm must not be negative, and is {max_norm}")
        self._follow_groups()
        self.grad_norm = self._step.measure(float(max_norm), None)
        return self.grad_norm

    def step(
        self,
        closure: Callable[[], Any] | None = None,
        *,
        grad_scaler: torch.amp.GradScaler | None = None,
    ) -> Any:  # noqa: ANN401
        """Syncs the gradients, updates the parameters, and zeroes the gradients."""
        if hasattr(self, "found_inf"):
            raise Error("this PyTorch's GradScaler hides what the ranks must share")
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        self._follow_groups()
        record = grad_scaler._per_optimizer_states[id(self)] if grad_scaler else {}
        scale = None
        if grad_scaler and record["stage"] is OptState.READY:
            scale = grad_scaler._get_scale_async().to(self._host.device, torch.float64)
        limit = self._choices.max_grad_norm
        if not self._step.is_measured:
            self.grad_norm = None
            if grad_scaler or limit is not None:
                self.grad_norm = self._step.measure(limit or math.inf, scale)
                scale = None
        self._step.run(self.param_groups, scale)
        if grad_scaler:
            overflowed = torch.isfinite(self.grad_norm).logical_not().float()
            record["found_inf_per_device"] = {overflowed.device: overflowed}
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        self._step.zero(set_to_none)
        for param in self._step.frozen:
            param.grad = None

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """With overlap=True, backward passes in this block only accumulate."""
        marks = self._step.marks
        outer, marks.is_holding_back = marks.is_holding_back, True
        try:
            yield
        finally:
            marks.is_holding_back = outer

    def params_written(self) -> None:
        """Call this after writing 16-bit parameters through `.data`, which hides it."""
        self._step.views.distrust_masters()

    def state_dict(self) -> dict[str, Any]:
        """All ranks call this. Each gets its parameters' whole state, on the CPU."""
        for hook in self._optimizer_state_dict_pre_hooks.values():
            hook(self)
        self._meetings.meet("state_dict", self.patience)
        states = state.gather(self._step)
        params = [param for group in self.param_groups for param in group["params"]]
        numbers = {param: number for number, param in enumerate(params)}
        result = {
            "state": {numbers[param]: whole for param, whole in states.items()},
            "param_groups": [
                saved.portable(group)
                | {"params": [numbers[p] for p in group["params"]]}
                for group in self.param_groups
            ],
        }
        for hook in self._optimizer_state_dict_post_hooks.values():
            result = hook(self, result) or result
        return result

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Takes what any world size or a stock optimizer saved, or changes nothing."""
        for hook in self._optimizer_load_state_dict_pre_hooks.values():
            state_dict = hook(self, dict(state_dict)) or state_dict
        groups, states = saved.match(self.param_groups, state_dict)
        self._take_options(groups)
        state.scatter(self._step, states)
        for hook in self._optimizer_load_state_dict_post_hooks.values():
            hook(self)

    def _take_options(self, groups: Sequence[Group]) -> None:
        for group, loaded in zip(self.param_groups, groups, strict=True):
            taken = dict(loaded)
            group.clear()
            group.update(taken)
        self._follow_groups()

    def import_state(self, *stock: torch.optim.Optimizer) -> None:
        """Takes the state that stock optimizers have for the same parameters."""
        owners = {p: o for o in stock for g in o.param_groups for p in g["params"]}
        for slot in self._step.slots:
            if slot.param not in owners:
                raise Error(f"none of these optimizers has {slot.name!r}")
        states = {param: owner.state.get(param, {}) for param, owner in owners.items()}
        saved.check_states(self.param_groups, states)
        state.scatter(self._step, states)

    def export_state(self, *stock: torch.optim.Optimizer) -> None:
        """All ranks call this. Stock optimizers get the state of their parameters."""
        self._meetings.meet("export_state", self.patience)
        states = state.gather(self._step)
        for optimizer in stock:
            form = optimizer.state_dict()
            numbers = [n for group in form["param_groups"] for n in group["params"]]
            params = [p for group in optimizer.param_groups for p in group["params"]]
            form["state"] = {
                number: {k: v for k, v in states[param].items() if k != "master"}
                for number, param in zip(numbers, params, strict=True)
                if param in states and states[param]["step"] > 0
            }
            optimizer.load_state_dict(form)

    def save(self, path: str | os.PathLike[str]) -> None:
        """All ranks write the trained parameters, state and options to one file."""
        self._meetings.meet("save", self.patience)
        notes = saved.to_notes(self.param_groups, self._step)
        with self._step.on_stream():
            self._step.views.collect_values()
            self._step.engine.job.save(path, notes)

    def load(self, path: str | os.PathLike[str]) -> None:
        """All ranks read what `save` or dtopt-run wrote, or change nothing."""
        self._meetings.meet("load", self.patience)
        groups = together(
            self._host, lambda: saved.from_notes(path, self.param_groups, self._step)
        )
        with self._step.on_stream():
            self._step.views.collect_values()
            self._step.engine.job.load(path)
        self._step.views.note_written()
        self._take_options(groups)

    def __getstate__(self) -> dict[str, Any]:
        raise TypeError(
            "a dtopt optimizer cannot be copied or pickled; use state_dict()"
        )
