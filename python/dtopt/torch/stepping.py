"""Makes and takes the step, and follows changes to the groups."""

import contextlib
import copy
import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch.amp.grad_scaler import OptState

from .._compiler import Option
from ..diagnostics import Error
from ..optimizer.checks import check_keywords
from ..optimizer.meeting import PATIENCE
from . import options, state
from .communicator import Host
from .options import Group
from .step import Choices, Step, form_of
from .views import Slot

# Only with the scaler itself can `step` make all ranks' scales move together.
warnings.filterwarnings("ignore", "GradScaler is going to stop passing itself")


class Stepping(torch.optim.Optimizer):
    """All of the optimizer but saving and loading."""

    patience = PATIENCE
    """Seconds that a rank waits for the others to save, load or compile anew."""
    _step_supports_amp_scaling = True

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
        # What has been loaded for frozen parameters.
        self._parked: dict[torch.Tensor, state.State] = {}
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
        self._host = Host(process_group, device)
        self._compile()

    def _compile(self, also: Iterable[torch.Tensor] = ()) -> None:
        """Keeps any state that there is, and makes room for that of `also`."""
        before = getattr(self, "_step", None)
        if before and before.handover.has_begun:
            raise Error(
                "the groups have changed, and their gradients are being synced; call "
                "recompile() after a change, before the next backward pass"
            )
        states = {}
        if before:
            self._host.meetings.meet_to_compile(self._host.rank, self.patience)
            states = self._whole_state()
            before.views.drop_untouched()
        self._step = Step(
            self._host, self.param_groups, self._choices, {*states, *also}
        )
        if before:
            before.release()
            self._take_state(states)
        # Schedulers look here for "betas" or "momentum".
        rules = {group["rule"] for group in self.param_groups}
        rule = min(rules - {"adamw"}, default="adamw")
        self.defaults = {
            k: self._given.get(k, v) for k, v in options.DEFAULTS[rule].items()
        }
        self.state.clear()
        self._show_state(self._step.slots)

    def _show_state(self, slots: Iterable[Slot]) -> None:
        for slot in slots:
            self.state[slot.param] = {
                key: tuple(piece.state[key] for piece in slot.pieces if key != "step")
                for key in ("step", *slot.live.state_names)
            }

    def _whole_state(self) -> dict[torch.Tensor, state.State]:
        return {**self._parked, **state.gather(self._step)}

    def _take_state(self, states: Mapping[torch.Tensor, state.State]) -> None:
        state.scatter(self._step, states)
        self._parked = {
            param: copy.deepcopy(dict(states[param]))
            for param in self._step.frozen
            if states.get(param)
        }

    def _follow_groups(self) -> None:
        step = self._step
        # As in PyTorch, deleting an entry of `state` starts that parameter afresh.
        if len(self.state) != len(step.slots) and (
            reset := [slot for slot in step.slots if not self.state.get(slot.param)]
        ):
            state.scatter(step, {slot.param: {} for slot in reset})
            self._show_state(reset)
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

    def recompile(self) -> None:
        """Follows changes to the groups at once, this rank's or another's."""
        self._compile()

    @property
    def plan(self) -> dict[str, Any]:
        """The compiler's report: owners, buckets and memory."""
        return self._step.engine.compiled.plan

    @torch.compiler.disable
    def clip_grad_norm_(self, max_norm: float) -> torch.Tensor:
        """Syncs the gradients and clips them by their norm over all ranks.

        It gives the norm before clipping. If that is not finite, all ranks skip the
        next step. Until then, `.grad` has no meaning.
        """
        if not max_norm >= 0:
            raise ValueError(f"max_norm must not be negative, and is {max_norm}")
        self._follow_groups()
        self.grad_norm = self._step.measure(float(max_norm), None)
        self._step.handover.watch()
        return self.grad_norm

    @torch.compiler.disable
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
        is_measured = self._step.is_measured
        if not is_measured:
            self.grad_norm = None
        if limit is not None or (grad_scaler and not is_measured):
            norm, scale = self._step.measure(limit or math.inf, scale), None
            self.grad_norm = self.grad_norm if is_measured else norm
        self._step.run(self.param_groups, scale)
        if grad_scaler:
            overflowed = torch.isfinite(self.grad_norm).logical_not().float()
            record["found_inf_per_device"] = {overflowed.device: overflowed}
        return loss

    @torch.compiler.disable
    def zero_grad(self, set_to_none: bool = True) -> None:
        self._step.zero(set_to_none)
        for param in self._step.frozen:
            param.grad = None

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """With overlap=True, backward passes in this block only accumulate."""
        handover = self._step.handover
        outer, handover.is_holding_back = handover.is_holding_back, True
        try:
            yield
        finally:
            handover.is_holding_back = outer

    def params_written(self) -> None:
        """Call this after writing 16-bit parameters through `.data`, which hides it."""
        self._step.views.distrust_masters()

    def close(self) -> None:
        """Frees the state and the buckets, which the model's views would keep alive."""
        # A job that has failed has nothing left to wait for.
        with contextlib.suppress(Error), self._step.on_stream():
            self._step.handover.discard()
        self._step.views.give_back()
        self._step.release()
        self.state.clear()
        del self._step
        self._host.close()
