"""Makes and takes the step, and follows changes to the parameters and groups."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import paddle
from paddle.optimizer.lr import LRScheduler

from .._compiler import Option
from ..diagnostics import Error
from ..optimizer.checks import check_keywords, check_names, check_split
from ..optimizer.meeting import PATIENCE
from ..optimizer.specs import together
from . import options, refusals, state
from .host import Host
from .options import Group
from .slots import clear_gradient
from .step import Member, Step, Wish


class Stepping(paddle.optimizer.Optimizer):
    """All of the optimizer but saving and loading."""

    patience = PATIENCE
    """Seconds that a rank waits for the others to save, load or compile anew."""

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        parameters: Iterable[Any] | None = None,
        *,
        rule: str = "adamw",
        grad_clip: paddle.nn.ClipGradByGlobalNorm | None = None,
        apply_decay_param_fun: Callable[[str], bool] | None = None,
        lr_ratio: Callable[[paddle.Tensor], float] | None = None,
        multi_precision: bool = False,
        comm_buffer_size_MB: int = 256,  # noqa: N803 (Paddle's name)
        group: object = None,
        pipeline: Mapping[str, Option] | None = None,
        name: str | None = None,
        **defaults: object,
    ) -> None:
        if not paddle.in_dynamic_mode():
            raise Error("dtopt.paddle.Optimizer works only in dynamic mode")
        check_keywords(defaults, options.OF_RULES)
        refusals.max_norm_of(grad_clip)
        self._defaults = {"rule": rule, **defaults}
        self._members: list[Member] = []
        groups = [self._take_group(given) for given in _as_groups(parameters)]
        if not self._members:
            raise ValueError("the optimizer got no parameters")
        for key in defaults.keys() - {key for taken in groups for key in taken}:
            raise TypeError(f"none of the optimizer's rules has the option {key!r}")
        tensors = [member.param for member in self._members]
        super().__init__(learning_rate, tensors, grad_clip=grad_clip, name=name)
        self._param_groups = groups
        self._apply_decay_param_fun, self._lr_ratio = apply_decay_param_fun, lr_ratio
        # paddle.amp.decorate sets this.
        self._multi_precision = multi_precision
        self._pipeline = {"comm_buffer_mb": comm_buffer_size_MB, **(pipeline or {})}
        self._overflowed: bool | None = None
        self._has_state = False
        self.grad_norm: paddle.Tensor | None = None
        """The norm before clipping, if the last step measured it."""
        self._host = Host(group, tensors[0].place)
        self._step = self._compile(together(self._host, lambda: self._wishes(())))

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
        self._members += [Member(name, param, group) for name, param in pairs]
        return group

    def _add_param_group(self, param_group: Group) -> None:
        """All ranks call this, before the backward pass that reaches the parameters."""
        count = len(self._members)
        group = self._take_group(param_group)
        try:
            self._recompile()
        except Exception:
            del self._members[count:]
            raise
        self._param_groups.append(group)
        self._parameter_list += group["params"]

    def _wishes(self, kept: Iterable[Member]) -> dict[Member, Wish]:
        """A parameter that is frozen after a while keeps its place and its state."""
        wishes, kept = {}, set(kept)
        for member in self._members:
            name, param, group = member.name, member.param, member.group
            if param.stop_gradient and member not in kept:
                continue
            if self._grad_clip is not None and not getattr(param, "need_clip", True):
                raise ValueError(f"{name!r} has need_clip=False, but all are clipped")
            own = (getattr(param, "optimize_attr", None) or {}).get("learning_rate", 1)
            factor = float(group.get("learning_rate", own))
            factor *= float(self._lr_ratio(param)) if self._lr_ratio else 1
            decays = self._apply_decay_param_fun
            decay = options.decay_of(name, param, group)
            wishes[member] = Wish(
                member.form(self._multi_precision),
                factor,
                decay if decays is None or decays(param.name) else 0.0,
            )
        return wishes

    def _compile(self, wishes: Mapping[Member, Wish]) -> Step:
        agreed = {"clip_norm": refusals.max_norm_of(self._grad_clip)}
        return Step(self._host, wishes, self.get_lr(), self._pipeline, agreed)

    def _recompile(self, also: Iterable[Member] = ()) -> None:
        """Keeps any state that there is, and makes room for that of `also`."""
        before = self._step

        def ask() -> dict[Member, Wish]:
            for slot in before.slots:
                slot.check_fits()
            return self._wishes([*before.members, *also])

        self._host.meetings.meet_to_compile(self._host.rank, self.patience)
        wishes = together(self._host, ask)
        with before.working():
            states = state.gather(before) if self._has_state else {}
            self._step = self._compile(wishes)
            state.scatter(self._step, states)

    def _follow(self) -> dict[Member, Wish]:
        wishes = self._wishes(self._step.members)
        if not self._step.serves(wishes):
            self._recompile()
        return wishes

    def recompile(self) -> None:
        """Follows changes to the groups at once, this rank's or another's."""
        self._recompile()

    @property
    def plan(self) -> dict[str, Any]:
        """The compiler's report: owners, buckets and memory."""
        return self._step.engine.compiled.plan

    def _set_auxiliary_var(self, key: str, val: object) -> None:
        """Before each step, a GradScaler says here whether this rank overflowed."""
        super()._set_auxiliary_var(key, val)
        if key == "found_inf":
            self._overflowed = bool(val)

    def step(self) -> None:
        """Syncs the gradients, updates the parameters, and zeroes the gradients."""
        if not paddle.in_dynamic_mode():
            raise Error("the step is compiled already; call it outside of to_static")
        overflowed, self._overflowed = self._overflowed, None
        max_norm = refusals.max_norm_of(self._grad_clip)
        wishes = self._follow()
        with self._step.working():
            self.grad_norm = self._step.run(wishes, self.get_lr(), max_norm, overflowed)
        self._has_state = True
        if overflowed is not None and self.grad_norm is not None:
            # The scaler reads it back, so all ranks' scales move together.
            self._auxiliary_vars["found_inf"] = not math.isfinite(float(self.grad_norm))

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
        raise Error(
            "dtopt.paddle.Optimizer syncs and shards by itself; call its step(), "
            "without a wrapper such as fleet.distributed_optimizer"
        )

    apply_gradients = _apply_optimize

    def clear_grad(self, set_to_zero: bool = True) -> None:
        for member in self._members:
            if not member.param.stop_gradient:
                clear_gradient(member.param, set_to_zero)


def _as_groups(parameters: Iterable[Any] | None) -> list[Group]:
    if parameters is None or isinstance(parameters, paddle.Tensor | Mapping):
        raise TypeError("parameters must be a list of tensors, or of groups")
    items = list(parameters)
    return (
        items if all(isinstance(item, dict) for item in items) else [{"params": items}]
    )
