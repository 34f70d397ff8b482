"""Starts each bucket's sync from the backward pass."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from ..diagnostics import Error
from ..optimizer.engine import Engine
from .views import Slot


class Marks:
    """The first step only learns the order in which gradients become final."""

    def __init__(
        self,
        engine: Engine,
        overlaps: bool,
        on_stream: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self.is_holding_back = False
        self._engine, self._overlaps, self._on_stream = engine, overlaps, on_stream
        self._knows_order = False
        # Each final gradient's count of writes, in the order of their arrival.
        self._final: dict[Slot, int] = {}

    @property
    def have_begun(self) -> bool:
        return self._knows_order and bool(self._final)

    def arrived(self, slot: Slot) -> None:
        if self._engine.norm is not None:
            raise Error(
                f"a backward pass reached {slot.name!r} after clip_grad_norm_() had "
                "synced the gradients; call step() or zero_grad() first"
            )
        if slot in self._final:
            raise Error(
                f"{slot.name!r} got a second gradient while its first may travel; "
                "with overlap=True, run all backward passes but the last in no_sync()"
            )
        if not self._overlaps or self.is_holding_back:
            return
        self._final[slot] = slot.gradient._version
        if self._knows_order:
            with self._on_stream():
                self._engine.job.mark_final(slot.live.name)

    def check_untouched(self) -> None:
        for slot, version in self._final.items():
            if (
                slot.param.grad is not slot.gradient
                or slot.gradient._version != version
            ):
                raise Error(
                    f"the gradient of {slot.name!r} was changed after the backward "
                    "pass, which overlap=True forbids; to clip, use the optimizer's "
                    "clip_grad_norm_()"
                )

    def finish(self) -> None:
        """Starts whatever has not started."""
        if self._knows_order:
            self._engine.job.mark_all_final()
        elif self._overlaps:
            self._engine.learn_order([slot.live.name for slot in self._final])
            self._knows_order = True
        self.forget()

    def forget(self) -> None:
        self._final.clear()
