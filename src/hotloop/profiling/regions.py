"""The regions of a profile, gathered from its accounts."""

import linecache
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from hotloop.lower.provenance import Line
from hotloop.profiling.accounts import Account, Part
from hotloop.profiling.roofline import Roofline, roofline_of


@dataclass(slots=True)
class Region:
    """All that came from one loop in the source, or from one call of a library, in one kernel.

    The figures are sums over `calls`, the calls of the kernel in which it ran, and leave out the regions inside it.
    """

    file: str
    line: int
    kernel: str
    device: str
    calls: int = 0
    seconds: float = 0.0
    # None where they are not known: in a library, in a call that raised, or where the data steers a device.
    operations: float | None = 0.0
    bytes: float | None = 0.0
    # By the cost model, which knows only the CPU.
    expected: float | None = 0.0
    # To the loop nest that lent its schedule, if that was borrowed.
    distance: float | None = None
    # The lines whose work is done in the same loop.
    fused: list[Line] = field(default_factory=list)
    # Whether most of its time was measured together with other regions', and split by the cost model.
    is_apportioned: bool = False
    # With adaptive sampling: the repeats, and how far the 95% confidence interval reaches, as a part of the time.
    repeats: int = 0
    error: float | None = None
    _threads: int = field(default=1, repr=False)
    _footprint: float = field(default=0.0, repr=False)
    _has_doubles: bool = field(default=False, repr=False)

    @property
    def source(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    @property
    def intensity(self) -> float | None:
        """Operations for each byte."""
        return None if self.operations is None or not self.bytes else self.operations / self.bytes

    @property
    def roofline(self) -> Roofline:
        """The first use on a machine measures it."""
        return roofline_of(self.device, self._threads)

    def _least_seconds(self) -> dict[str, float]:
        if not (self.seconds and (self.operations or self.bytes)):
            return {}
        roofline, precision = self.roofline, "float64" if self._has_doubles else "float32"
        level = roofline.level_for(self._footprint)
        return {
            precision: (self.operations or 0) / roofline.operations[precision],
            level: (self.bytes or 0) / roofline.bandwidths[level],
        }

    @property
    def bound(self) -> str | None:
        """The roof above it: "float32", "float64", "L1", "L2", "L3" or "memory"."""
        times = self._least_seconds()
        return max(times, key=times.__getitem__, default=None)

    @property
    def efficiency(self) -> float | None:
        """Its speed as a part of what that roof allows."""
        times = self._least_seconds()
        return max(times.values()) / self.seconds if times else None


def parts_of(account: Account) -> list[Part]:
    launched = (part for row, seconds in list(account.launched.items()) for part in account.split(row, seconds, []))
    return [*account.parts(account.readings, account.nested), *launched]


def gather(accounts: Iterable[Account]) -> list[Region]:
    """Return the regions, longest first."""
    regions: dict[tuple[Line, str, str], Region] = {}
    modelled = Counter[int]()
    for account in accounts:
        layout, calls, repeats = account.layout, dict[tuple[Line, str, str], int](), dict[tuple[Line, str, str], int]()
        for part in parts_of(account):
            if part.region is None or not account.ran[part.row]:
                continue
            key = part.region, layout.kernel, account.device if part.row in account.launched else "cpu"
            region = regions.setdefault(key, Region(*part.region, *key[1:]))
            region.seconds += float(part.seconds)
            region.distance = layout.distances.get(part.region, region.distance)
            modelled[id(region)] += part.seconds * part.is_modelled  # type: ignore[assignment]
            calls[key] = max(calls.get(key, 0), int(account.ran[part.row]))
            _add_counts(region, account, part)
            if part.row in account.repeated:
                count, medians, squares = account.repeated[part.row]
                repeats[key] = max(repeats.get(key, 0), int(count))
                region.error = max(region.error or 0, math.sqrt(squares) / float(medians or 1))
        for key, count in calls.items():
            regions[key].calls += count
            regions[key].repeats += repeats.get(key, 0)
    for region in regions.values():
        region.is_apportioned = bool(modelled[id(region)] > region.seconds / 2)
    return sorted(regions.values(), key=lambda each: -each.seconds)


def _add_counts(region: Region, account: Account, part: Part) -> None:
    estimate, kind = account.estimates()[part.row].get(part.region), account.layout.rows[part.row].kind
    if kind == "call" or account.words is None or (estimate and estimate.is_guessed):
        region.operations = region.bytes = region.expected = None
    region._threads = max(region._threads, account.threads)
    if kind == "launch":
        region.expected = None
    if estimate:
        for name, amount in (
            ("operations", estimate.operations),
            ("bytes", estimate.bytes),
            ("expected", estimate.seconds),
        ):
            if (known := getattr(region, name)) is not None:
                setattr(region, name, known + float(amount) * account.calls)
        region.fused = sorted({*region.fused, *filter(None, estimate.fused)} - {Line(region.file, region.line)})
        region._footprint = max(region._footprint, estimate.footprint)
        region._has_doubles |= estimate.has_doubles
