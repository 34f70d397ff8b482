# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The torch.optim.Optimizer that scripts use."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch

from dtopt.compiler.driver import Option
from dtopt.diagnostics import Error
from dtopt.optimizer import comparison
from dtopt.optimizer.qk_clip import QKClip
from dtopt.optimizer.skips import is_skipped
from dtopt.optimizer.specs import together
from dtopt.runtime.job import Path

from . import options, saved, state, wrappers
from .binding import Binding
from .description import Config, named
from .filters import look_for_filters
from .options import Group
from .scaling import report, scaling_of
from .state_view import Entries


class Optimizer(torch.optim.Optimizer):
    """Any update rule, with its state and work sharded over the ranks.

    A model in DistributedDataParallel keeps its wrapper, and one of DTensors its
    placements. For any other, the optimizer syncs the gradients itself.

    A group has a "rule", which is a name such as "adamw" or a function under
    `dtopt.torch.rule`. It has that rule's keys, and perhaps "color", "process_group",
    "divisor", "split" and "state_dtype". Keywords give their defaults.
    The ranks make the optimizer together, and call `step`, `clip_grad_norm_`, `save`
    and `load` together. See docs/pytorch.md.
    """

    param_groups: list[Group]
    patience: float | None = None
    """Seconds that a rank waits for the others to save, load or compile anew.

    By default that is the process group's timeout.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float | None = None,
        *,
        model: torch.nn.Module | None = None,
        process_group: object = None,
        max_grad_norm: float | None = None,
        local_gradients: bool = False,
        overlap: bool = False,
        find_unused_parameters: bool = True,
        qk_clip: QKClip | None = None,
        pipeline: Mapping[str, Option] | None = None,
        **defaults: object,
    ) -> None:
        if max_grad_norm is not None and not max_grad_norm > 0:
            raise ValueError(f"max_grad_norm must be positive, and is {max_grad_norm}")
        if not isinstance(qk_clip, QKClip | None):
            raise TypeError(f"qk_clip must be a dtopt.torch.QKClip, not {qk_clip!r}")
        self._given = defaults if lr is None else {"lr": lr, **defaults}
        self._first_params: set[torch.Tensor] = set()
        super().__init__(params, {})
        look_for_filters(self._first_params)
        del self._first_params
        options.check_given(defaults, self.param_groups)
        config = Config(
            dict(pipeline or {}),
            overlap,
            find_unused_parameters,
            max_grad_norm,
            local_gradients,
        )
        self._own = Binding(
            self.param_groups, self._state, process_group, config, model, qk_clip
        )
        self._own.start()
        self._show_defaults()

    @property
    def state(self) -> Entries:
        """DTensors for a sharded model, and otherwise this rank's pieces."""
        if own := self.__dict__.get("_own"):
            own.groups = self.param_groups
            own.follow_sharding()
            if own.state.hosted:
                own.state.hosted.refresh()
        return self._state

    @state.setter
    def state(self, entries: Entries) -> None:
        self._state = entries

    @property
    def _binding(self) -> Binding:
        """A script may assign either attribute anew, or edit the state."""
        own = self._own
        own.groups = self.param_groups
        if self._state is not own.state.view.entries:
            assigned, self._state = self._state, own.state.view.entries
            own.state.view.take(assigned)
        own.follow_edits()
        return own

    def _show_defaults(self) -> None:
        """Schedulers look here for "betas" or "momentum"."""
        known = [options.defaults_of(group["rule"]) for group in self.param_groups]
        shown = next((keys for keys in known if "momentum" in keys), known[0])
        if "momentum" not in shown and len({"betas" in keys for keys in known}) > 1:
            shown = {"lr": shown["lr"], "momentum": 0.9}
        self.defaults = {k: self._given.get(k, v) for k, v in shown.items()}

    def add_param_group(self, param_group: Group) -> None:
        """After the start, all ranks call this, and the step is compiled anew."""
        if isinstance(param_group, dict):
            options.complete(param_group, self._given)
        is_first, groups = not hasattr(self, "_own"), self.param_groups
        shown, self.defaults = self.defaults, {}
        # PyTorch scans all groups for each new one, which is slow for thousands.
        self.param_groups = groups[:1] if is_first else list(groups)
        try:
            super().add_param_group(param_group)
        finally:
            self.defaults, self.param_groups = shown, groups
        groups.append(param_group)
        options.retrace(param_group)
        if is_first:
            if not self._first_params.isdisjoint(param_group["params"]):
                raise ValueError(
                    "some parameters appear in more than one parameter group"
                )
            self._first_params.update(param_group["params"])
            return
        look_for_filters(param_group["params"])
        try:
            if (binding := self._binding).lifecycle.step:
                binding.lifecycle.rebind(self.patience)
            else:
                binding.follow_groups()
        except Exception:
            self.param_groups.pop()
            raise
        self._show_defaults()

    def recompile(self) -> None:
        """Follows changes to the groups at once, this rank's or another's."""
        for group in self.param_groups:
            options.retrace(group)
        self._binding.lifecycle.rebind(self.patience)

    @property
    def plan(self) -> dict[str, Any]:
        """The compiler's report: owners, buckets and memory."""
        lifecycle = self._binding.lifecycle
        return (lifecycle.step or lifecycle.bound(self.patience)).engine.compiled.plan

    @property
    def grad_norm(self) -> torch.Tensor | None:
        """The norm before clipping, if the last step measured it."""
        return self._own.lifecycle.grad_norm

    @property
    def _step_supports_amp_scaling(self) -> bool:
        """If not, a GradScaler unscales `.grad` and skips the step by itself."""
        step = self._own.lifecycle.step
        return not self._own.needs_no_sync or bool(step and step.is_measured)

    @torch.compiler.disable
    def clip_grad_norm_(self, max_norm: float) -> torch.Tensor:
        """Syncs the gradients and clips them by their norm over all ranks.

        It gives the norm before clipping. If that is not finite, all ranks skip the
        next step. Until then, `.grad` has no meaning.
        """
        if not max_norm >= 0:
            raise ValueError(f"max_norm must not be negative, and is {max_norm}")
        self._own.hooks.find_changes()
        self._binding.span_all(self.patience)
        step, stepper = self._binding.bound(self.patience)
        with step.on_stream():
            with stepper.reducer.completed():
                comparison.before_clipping(step, float(max_norm))
            self._own.lifecycle.grad_norm = step.measure(float(max_norm), None)
        stepper.reducer.record_final()
        return self.grad_norm

    @torch.compiler.disable
    def step(
        self,
        closure: Callable[[], Any] | None = None,
        *,
        grad_scaler: torch.amp.GradScaler | None = None,
    ) -> Any:  # noqa: ANN401
        """Updates the parameters. Gradients that it has synced are zero afterwards."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        binding = self._binding
        changes = binding.hooks.find_changes()
        step, stepper = binding.bound(self.patience)
        scaling = scaling_of(self, grad_scaler, step.host.world_size)
        scale = None
        if grad_scaler and scaling and scaling.scale is None:
            scale = grad_scaler.get_scale()
            changes = {p: c for p, c in changes.items() if not c.is_unscaling(scale)}
        if not binding.has_stepped and not binding.wrapped:
            together(step.host, binding.check_unwrapped)
        wrappers.refuse_joins(binding.wrapped)
        lifecycle = binding.lifecycle
        settings = binding.grouping.settings(self.param_groups)
        norm = stepper.run(
            lifecycle, settings, changes, binding.hooks.samples, scaling, scale
        )
        if grad_scaler:
            report(
                self, grad_scaler, is_skipped(norm), next(iter(lifecycle.names)).device
            )
        binding.has_stepped = True
        binding.state.note_changed()
        binding.hooks.forget()
        # With overlap, gradients change as they are synced.
        binding.hooks.takes_norms = not binding.config.overlap
        for was_skipped in stepper.find_skips(norm):
            lifecycle.skips.record(was_skipped)
        return loss

    @torch.compiler.disable
    def zero_grad(self, set_to_none: bool = True) -> None:
        self._own.discard()
        for group in self.param_groups:
            for param in group["params"]:
                if set_to_none or (gradient := param.grad) is None:
                    param.grad = None
                elif gradient.is_sparse or gradient.requires_grad:
                    param.grad = gradient.detach().zero_()
                else:
                    # Through `.data`, so that a gradient that nothing wrote stays so.
                    gradient.data.zero_()

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """With overlap=True, backward passes in this block only accumulate."""
        binding = self._own
        outer, binding.in_no_sync = binding.in_no_sync, True
        try:
            yield
        finally:
            binding.in_no_sync = outer

    def params_written(self) -> None:
        """Brings the master copies in `state` up to date now, as each step does."""
        if step := self._own.lifecycle.step:
            with step.on_stream():
                step.weights.match_masters(step.slots.values())

    def close(self) -> None:
        """Frees the state and the buckets, which the model's views would keep alive."""
        self._own.close()

    def state_dict(self) -> dict[str, Any]:
        """The whole state of this rank's parameters, on the CPU. One rank may ask.

        That of a sharded model is DTensors, as a stock optimizer's is.
        """
        for hook in self._optimizer_state_dict_pre_hooks.values():
            hook(self)
        states = self._binding.whole_state()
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
        self._binding.check_graph_follows(states)
        saved.take_options(self.param_groups, groups)
        self._binding.take_states(states)
        for hook in self._optimizer_load_state_dict_post_hooks.values():
            hook(self)

    def import_state(self, *stock: torch.optim.Optimizer) -> None:
        """Takes the state that stock optimizers have for the same parameters."""
        owners = {p: (o, g) for o in stock for g in o.param_groups for p in g["params"]}
        states = {}
        for name, param in (p for pairs in named(self.param_groups) for p in pairs):
            if param in owners:
                owner, group = owners[param]
                states[param] = state.with_count(owner.state.get(param, {}), group)
            elif param.requires_grad:
                raise Error(f"none of these optimizers has {name!r}")
        saved.check_states(self.param_groups, states)
        self._binding.check_graph_follows(states)
        self._binding.take_states(states)

    def export_state(self, *stock: torch.optim.Optimizer) -> None:
        """Stock optimizers get the state of their parameters."""
        states = self._binding.whole_state()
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

    def save(self, path: Path) -> None:
        """All ranks write the trained parameters, state and options to one file."""
        self._binding.save(path, self.patience)

    def load(self, path: Path) -> None:
        """All ranks read what `save` or dtopt-run wrote, or change nothing."""
        self._binding.load(path, self.patience)

    def __getstate__(self) -> dict[str, Any]:
        raise TypeError(
            "a dtopt optimizer cannot be copied or pickled; use state_dict()"
        )
