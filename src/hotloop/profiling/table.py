"""A profile as rows of text, for a terminal and for a page."""

from hotloop.errors import printable, short_name
from hotloop.lower.provenance import Line
from hotloop.profiling.profile import Profile
from hotloop.profiling.regions import Region

HEADINGS = ("line", "kernel", "calls", "time", "share", "expected", "flop/s", "bytes/s", "of roof", "source")
# The columns that hold no numbers.
WORDS = ("line", "kernel", "source")
_WIDEST_SOURCE = 60


def scaled(amount: float, unit: str) -> str:
    amount = float(f"{amount:.3g}")
    prefixes = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"), (1, ""), (1e-3, "m"), (1e-6, "u"))
    usable = (each for each in prefixes if amount >= each[0] and (unit != "s" or each[0] <= 1))
    scale, prefix = next(usable, (1e-9, "n") if amount else (1, ""))
    return f"{amount / scale:g} {prefix}{unit}".rstrip()


def place_of(region: Region) -> str:
    return f"{short_name(region.file)}:{region.line}"


def cells(region: Region, total: float) -> list[str]:
    def rate(amount: float | None) -> str:
        return scaled(amount / region.seconds, "") if amount and region.seconds else ""

    source, efficiency = region.source, region.efficiency
    error = "" if region.error is None else f" +-{region.error:.1%}"
    return [
        place_of(region),
        region.kernel + f" on {region.device}" * (region.device != "cpu"),
        str(region.calls),
        "~" * region.is_apportioned + scaled(region.seconds, "s") + error,
        f"{region.seconds / (total or 1):.1%}",
        scaled(region.expected, "s") if region.expected else "",
        rate(region.operations),
        rate(region.bytes),
        "" if efficiency is None else f"{efficiency:.0%} {region.bound}",
        source if len(source) <= _WIDEST_SOURCE else source[: _WIDEST_SOURCE - 3] + "...",
    ]


def remarks(profile: Profile) -> list[str]:
    regions, kernels, lines = profile.regions, profile.kernels, list[str]()
    for name, calls, seconds in kernels:
        outside = max(seconds - sum(each.seconds for each in regions if each.kernel == name), 0)
        count = f"{calls} call{'s' * (calls != 1)}"
        rest = f", {outside / (seconds or 1):.1%} of it outside regions" * bool(regions)
        lines.append(f"{name}: {count}, {scaled(seconds, 's')}{rest}")
    lines += ["No kernel was called."] * (not kernels)
    for wanted in () if isinstance(plan := profile._plan[0], str) else plan:
        if not any(wanted.names(Line(each.file, each.line)) for each in regions):
            lines.append(
                f"No loop that starts on line {wanted.line}{f' of {wanted.file}' * bool(wanted.file)} has run."
            )
    for region in regions:
        if region.fused:
            others = (str(x.line) if x.file == region.file else f"{short_name(x.file)}:{x.line}" for x in region.fused)
            lines.append(f"{place_of(region)} is fused with {', '.join(others)}")
        if region.distance is not None:
            lines.append(f"{place_of(region)} borrowed its schedule, from a distance of {region.distance:.3g}")
    if any(each.is_apportioned for each in regions):
        lines.append("~ was measured together with other lines, and split by the cost model")
    compiles, twins = scaled(profile.compile_seconds, "s"), scaled(profile.instrument_seconds, "s")
    lines.append(f"Apart: compiling {compiles}, instrumenting {twins}")
    for direction, device, copies, seconds, size in profile.transfers:
        count = f"{copies} cop{'y' if copies == 1 else 'ies'}"
        lines.append(f"Apart: {count} {direction} {device}, {scaled(size, 'B')} in {scaled(seconds, 's')}")
    return lines


def as_text(profile: Profile) -> str:
    total = profile.seconds
    rows = [list(map(printable, cells(each, total))) for each in profile.regions]
    widths = [max(map(len, column)) for column in zip(HEADINGS, *rows, strict=True)]
    table = [
        "  ".join(x.ljust(n) if name in WORDS else x.rjust(n) for name, x, n in zip(HEADINGS, row, widths, strict=True))
        for row in (HEADINGS, *rows)
    ]
    return "\n".join([*map(str.rstrip, [*table, ""] if rows else []), *map(printable, remarks(profile))])
