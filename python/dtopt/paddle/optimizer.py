# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The paddle.optimizer.Optimizer that scripts use."""

import copy
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import paddle
from paddle.optimizer.lr import LambdaDecay, LRScheduler

from dtopt.compiler.driver import Option
from dtopt.diagnostics import Error
from dtopt.ir.rule import Rule
from dtopt.optimizer.checks import check_keywords, check_names, check_split
from dtopt.optimizer.lifecycle import Scaling
from dtopt.optimizer.skips import is_skipped
from dtopt.optimizer.specs import together
from dtopt.optimizer.state import State
from dtopt.runtime.job import Path

from . import changes, clipping, flex, layers, options, routing, state, validation
from .binding import Binding
from .colors import has_segments, is_in_fleet
from .gradients import clear_gradient, find_change, gradient_of
from .members import Member
from .options import Group
from .qk_clip import QKClip
from .shares import Shares
from .stream import no_grad_or_amp

_WRAPPED = (
    "dtopt.paddle.Optimizer syncs and shards by itself; call its step(), without a "
    "wrapper such as fleet.distributed_optimizer, or put "
    "dtopt.paddle.MuonShardingOptimizer in its place"
)


class Optimizer(paddle.optimizer.Optimizer):
    """Any rule, with its state and work sharded over the ranks.

    A model in DataParallel keeps its wrapper. For one without, it syncs the gradients.

    `parameters` are tensors, (name, tensor) pairs, or groups of them. A group may have
    a "rule" and the keys of Paddle's optimizer of that name; keywords give their
    defaults. The ranks make the optimizer together, and call `step`, `set_state_dict`,
    `save` and `load` together. See docs/paddle.md.
    """

    patience: float | None = None
    """Seconds that a rank waits for the others to save, load or compile anew.

    By default that is PADDLE_PG_TIMEOUT.
    """

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        parameters: Iterable[Any] | None = None,
        *,
        rule: str | Rule | None = None,
        grad_clip: clipping.Clip = None,
        apply_decay_param_fun: Callable[[str], bool] | None = None,
        lr_ratio: Callable[[paddle.Tensor], float] | None = None,
        multi_precision: bool = False,
        comm_buffer_size_MB: int = 256,  # noqa: N803 (Paddle's name)
        qk_clip: QKClip | None = None,
        model: paddle.nn.Layer | None = None,
        group: object = None,
        local_gradients: bool = False,
        pipeline: Mapping[str, Option] | None = None,
        name: str | None = None,
        **defaults: object,
    ) -> None:
        if not paddle.in_dynamic_mode():
            raise Error("dtopt.paddle.Optimizer works only in dynamic mode")
        clipping.max_norm_of(grad_clip)
        if not isinstance(model, paddle.nn.Layer | None):
            raise TypeError(f"model must be a Layer, not {type(model).__name__}")
        if not isinstance(qk_clip, QKClip | None):
            raise TypeError(f"qk_clip must be a dtopt.paddle.QKClip, not {qk_clip!r}")
        given_groups = _as_groups(parameters)
        rules = [rule, *(given.get("rule") for given in given_groups)]
        check_keywords(defaults, options.keywords_of(rules))
        if rule is None:
            rule = "muon" if defaults.keys() & options.OF_ROUTING else "adamw"
        # Groups with rules of their own cannot have been a stock optimizer's.
        self._clips_by_group = not any("rule" in given for given in given_groups)
        self._defaults = {"rule": rule, **defaults}
        self._members: list[Member] = []
        groups = [self._take_group(given) for given in given_groups]
        if not self._members:
            raise ValueError("the optimizer got no parameters")
        for key in defaults.keys() - {key for taken in groups for key in taken}:
            raise TypeError(f"none of the optimizer's rules has the option {key!r}")
        tensors = [member.param for member in self._members]
        super().__init__(learning_rate, tensors, grad_clip=grad_clip, name=name)
        # Paddle's attribute is a reference cycle, which would keep the buckets alive.
        del self.clear_gradients
        self._param_groups = groups
        self._apply_decay_param_fun, self._lr_ratio = apply_decay_param_fun, lr_ratio
        # paddle.amp.decorate sets this.
        self._multi_precision = multi_precision
        pipeline = {"comm_buffer_mb": comm_buffer_size_MB, **(pipeline or {})}
        self._overflowed: bool | None = None
        # The members that loaded state has left out, until the next step.
        self._left_out: list[Member] = []
        self._exported: flex.ExportedState | None = None
        self._expired = flex.ExpiredState()
        self._binding = Binding(
            self, self._members, group, model, pipeline, local_gradients, qk_clip
        )
        self._lifecycle = self._binding.lifecycle

    def _take_group(self, given: Group) -> Group:
        group = dict(given)
        options.complete(group, self._defaults)
        if isinstance(group.get("params"), set | None):
            raise TypeError("a group needs a list of parameters under 'params'")
        items = group["params"]
        pairs = [
            item if isinstance(item, tuple) else (getattr(item, "name", None), item)
            for item in ([items] if isinstance(items, paddle.Tensor) else items)
        ]
        for _, param in pairs:
            if not isinstance(param, paddle.Tensor):
                raise TypeError(
                    f"a parameter must be a tensor, not {type(param).__name__}"
                )
        check_names([*((m.name, m.param) for m in self._members), *pairs])
        check_split(group.get("split"), dict(pairs))
        group["params"] = [param for _, param in pairs]
        routes = zip(pairs, routing.routes_of(group, pairs), strict=True)
        filters = layers.filters_among(group["params"])
        self._members += [
            Member(name, param, group, route, id(param) in filters)
            for (name, param), route in routes
        ]
        return group

    def _add_param_group(self, param_group: Group) -> None:
        """All ranks call this, before the backward pass that reaches the parameters."""
        count = len(self._members)
        group = self._take_group(param_group)
        try:
            self.recompile()
        except Exception:
            del self._members[count:]
            raise
        self._param_groups.append(group)
        self._parameter_list += group["params"]

    def recompile(self) -> None:
        """Follows changes to the groups at once, this rank's or another's."""
        self._lifecycle.rebind(self.patience)

    @property
    def plan(self) -> dict[str, Any]:
        """The compiler's report: owners, buckets and memory."""
        lifecycle = self._lifecycle
        return (lifecycle.step or lifecycle.bound(self.patience)).engine.compiled.plan

    @property
    def grad_norm(self) -> paddle.Tensor | None:
        """The norm before clipping, if the last step measured it."""
        return self._lifecycle.grad_norm

    def _set_auxiliary_var(self, key: str, val: object) -> None:
        """Before each step, a GradScaler says here whether this rank overflowed."""
        super()._set_auxiliary_var(key, val)
        if key == "found_inf":
            self._overflowed = bool(val)

    def step(self) -> None:
        """Updates the parameters. Gradients that it has synced are zero afterwards."""
        if not paddle.in_dynamic_mode():
            raise Error("the step is compiled already; call it outside of to_static")
        overflowed, self._overflowed = self._overflowed, None
        # First, as a new compilation moves the gradients.
        changed = {
            member.param: find_change(member.param)
            # A scaler's overflow has spoiled them, and the step will be skipped.
            for member in (() if overflowed or is_in_fleet(self) else self._members)
        }
        self._load_exported()
        lifecycle, binding, clip = self._lifecycle, self._binding, self._grad_clip
        step = lifecycle.bound(self.patience)
        gradients, clip_whole = binding.gradients, None
        if clip is not None and clipping.has_whole_gradients(binding.configs):
            members, by_group = binding.grouping.members, self._clips_by_group
            clip_whole = partial(
                clipping.clip_whole, members, gradients, clip, by_group
            )
        tracked = [one.slot for one in gradients if one.is_tracked]
        binding.host.order_check.begin_step()
        with step.on_stream():
            unused = [n for n, one in enumerate(gradients) if not one.collect()]
            norm = lifecycle.run(
                step,
                settings=binding.settings(),
                unused=unused,
                changes=changes.to_compare(step.host, tracked, changed),
                max_norm=clipping.max_norm_of(clip),
                scaling=None if overflowed is None else Scaling(None, overflowed),
                problem=self._find_problem(),
                clip=clip_whole,
            )
            for gradient in gradients:
                gradient.after_step()
        self._left_out = []
        if overflowed is not None:
            # The scaler reads it back, so all ranks' scales move together.
            self._auxiliary_vars["found_inf"] = is_skipped(norm)
        lifecycle.skips.record(is_skipped(norm))

    def _find_problem(self) -> str | None:
        # A second mean changes nothing, but a second sum over the segments would.
        if is_in_fleet(self) and has_segments():
            return _WRAPPED
        for member in self._left_out:
            if not member.param.stop_gradient and gradient_of(member.param) is not None:
                return validation.missing_state(member.name)
        return None

    def minimize(
        self,
        loss: paddle.Tensor,
        startup_program: object = None,
        parameters: Iterable[paddle.Tensor] | None = None,
        no_grad_set: object = None,
    ) -> tuple[list[Any], list[tuple[paddle.Tensor, paddle.Tensor]]]:
        """A step after `loss.backward()`, as Paddle's is in dynamic mode."""
        if parameters and set(map(id, parameters)) != set(
            map(id, self._parameter_list)
        ):
            raise ValueError(
                "minimize steps all parameters; set stop_gradient on others"
            )
        pairs = self.backward(loss)
        self.step()
        return [], pairs

    def _apply_optimize(self, *_: object, **__: object) -> None:
        raise Error(_WRAPPED)

    apply_gradients = _apply_optimize

    def clear_grad(self, set_to_zero: bool = True) -> None:
        for member in self._members:
            if not member.param.stop_gradient:
                clear_gradient(member.param, set_to_zero)

    def clear_gradients(self, set_to_zero: bool = True) -> None:
        self.clear_grad(set_to_zero)

    def state_dict(self) -> dict[str, Any]:
        """The whole state of this rank's parameters, on the CPU. One rank may ask."""
        if self._exported and self._exported.is_written:
            self._load_exported()
        states = self._whole_states(self._members)
        return state.to_state_dict(states) | state.of_scheduler(self._learning_rate)

    def _whole_states(self, members: Iterable[Member]) -> dict[Member, State]:
        specs = {m.param: state.spec_of(m, self._multi_precision) for m in members}
        with no_grad_or_amp():
            wholes = self._lifecycle.whole_state(specs)
        return {m: wholes[m.param] for m in self._members if m.param in wholes}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Takes what any world size or a stock optimizer saved, or changes nothing."""
        lifecycle, rate = self._lifecycle, self._learning_rate

        def read() -> dict[Member, State]:
            # As in Paddle, a LambdaDecay may do without.
            needed = () if isinstance(rate, LambdaDecay) else state.of_scheduler(rate)
            for key in set(needed) - state_dict.keys():
                raise Error(f"the state_dict lacks {key}")
            state.set_scheduler(copy.deepcopy(rate), state_dict)
            return state.from_state_dict(state_dict, self._members)

        states = together(lifecycle.enter("set_state_dict", self.patience).host, read)
        left_out = self._take_shares("set_state_dict", states)
        is_new = not any(self._binding.host.all_gather(bool(states)))
        self._left_out = [] if is_new or state.is_own(state_dict) else left_out
        state.set_scheduler(rate, state_dict)

    load_state_dict = set_state_dict

    def _take_shares(self, call: str, states: Mapping[Member, State]) -> list[Member]:
        """Gives the parameters for which no replica has any state."""
        step = self._lifecycle.flush_state(
            call, self.patience, [m.param for m in states]
        )
        members, host = self._binding.grouping.members, self._binding.host
        with step.on_stream():
            shares = Shares(step, host, members, states)
            self._exported = None
            with self._lifecycle.changing(step):
                return shares.scatter()

    def sharded_state_dict(
        self, model_sharded_state_dict: flex.Weights
    ) -> dict[str, paddle.distributed.ShardedWeight]:
        """This rank's share, for paddle.distributed.save_state_dict or load_state_dict.

        All ranks call this, anew for each save or load: it serves until the next step.
        """
        self._load_exported()
        lifecycle, model = self._lifecycle, model_sharded_state_dict
        lifecycle.enter("sharded_state_dict", self.patience)
        step = lifecycle.flush_state("sharded_state_dict", self.patience)
        members = self._binding.grouping.members
        keys = together(step.host, lambda: flex.find_keys(members, model))
        states = self._whole_states(flex.share_of(step, members))
        self._exported = together(
            step.host, lambda: flex.ExportedState(states, keys, model)
        )
        return dict(self._exported.weights)

    def _load_exported(self) -> None:
        """Takes what has been loaded into the last sharded_state_dict."""
        self._expired.refuse_load()
        if not (exported := self._exported):
            return
        call = "step(), save() or state_dict() after sharded_state_dict"
        host = self._lifecycle.enter(call, self.patience).host
        self._exported, self._expired = None, flex.ExpiredState(exported)
        if any(host.all_gather(exported.is_written)):
            self._take_shares(call, together(host, exported.read))
            self._left_out = []

    def save(self, path: Path) -> None:
        """All ranks write the parameters, buffers, state and scheduler to one file."""
        self._load_exported()
        self._lifecycle.save(path, self.patience)

    def load(self, path: Path) -> None:
        """All ranks read what `save` or dtopt-run wrote, or change nothing."""
        self._lifecycle.load(path, self.patience)
        self._left_out, self._exported = [], None

    def __getstate__(self) -> dict[str, Any]:
        raise TypeError(
            "a dtopt optimizer cannot be copied or pickled; use state_dict()"
        )


def _as_groups(parameters: Iterable[Any] | None) -> list[Group]:
    if parameters is None or isinstance(parameters, paddle.Tensor | Mapping):
        raise TypeError("parameters must be a list of tensors, or of groups")
    items = list(parameters)
    return (
        items if all(isinstance(item, dict) for item in items) else [{"params": items}]
    )
