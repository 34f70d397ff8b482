# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Whether a plan fits a device."""

import re
from dataclasses import dataclass

from dtopt.inputs import InputError
from dtopt.report import units
from dtopt.report.plan import Plan
from dtopt.support.text import counted

# In GiB, rounded down: a card has less than its name says.
DEVICES = {
    "t4": 15,
    "v100-16gb": 16,
    "v100-32gb": 32,
    "a10": 22,
    "l4": 22,
    "l40s": 44,
    "rtx3090": 24,
    "rtx4090": 23,
    "a100-40gb": 40,
    "a100-80gb": 80,
    "a800-80gb": 80,
    "h20": 95,
    "h100-80gb": 79,
    "h100-nvl": 93,
    "h800-80gb": 79,
    "h200": 140,
    "b200": 179,
    "p800": 96,
}
_USUAL = {"h100": "h100-80gb"}


@dataclass(frozen=True)
class Device:
    name: str
    bytes: int

    @staticmethod
    def parse(text: str) -> "Device":
        """A name such as H100, or a size such as 80GiB or 24 GB."""
        word = re.sub(r"[\s_-]+|nvidia", "", text.lower())
        found = re.fullmatch(r"(\d{1,18}(?:\.\d+)?)(?:([kmgt])(ib|b|i|)|b)", word)
        if found and not text.strip().startswith("-"):
            base = 1000 if found[3] == "b" else 1024
            power = " kmgt".index(found[2] or " ")
            if count := int(float(found[1]) * base**power):
                return Device("the device", count)
        names = [
            name
            for name in DEVICES
            if word in (name.replace("-", ""), name.partition("-")[0])
        ]
        if len(names) == 1 or word in _USUAL:
            name = _USUAL.get(word, names[0])
            return Device(name.upper(), DEVICES[name] * 2**30)
        choices = ", ".join(names or DEVICES)
        raise InputError(
            f"for the device {text!r}, give a size like 80GiB, or {choices}"
        )


@dataclass(frozen=True)
class Fit:
    device: Device
    needed: int
    rank: int
    ranks_over: int
    unsharded: int = 0
    """What FSDP gathers, on top of `needed`."""

    @staticmethod
    def of(plan: Plan, device: Device) -> "Fit":
        unsharded = plan.unsharded.total if plan.unsharded else 0
        room = device.bytes - unsharded
        over = sum(m.rank_count for m in plan.memory if m.total > room)
        return Fit(device, plan.peak.total, plan.peak.first_rank, over, unsharded)

    @property
    def fits(self) -> bool:
        return self.ranks_over == 0

    @property
    def verdict(self) -> str:
        device = f"{self.device.name} ({units.size(self.device.bytes)})"
        return f"{'Fits' if self.fits else 'Does not fit'} {device}"

    @property
    def reason(self) -> str:
        need = f"Rank {self.rank} needs the most, {units.size(self.needed)}"
        if self.unsharded:
            need += f", and {units.size(self.unsharded)} more for an unsharded layer"
        rest = units.size(abs(self.device.bytes - self.needed - self.unsharded))
        if self.fits:
            return f"{need}, which leaves {rest} for activations and the framework."
        over = counted(self.ranks_over, "rank is", "ranks are")
        return f"{need}, which is {rest} too much. {over} over, before activations."
