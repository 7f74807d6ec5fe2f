"""The sweep's tables, worst first."""

import collections
import statistics

TARGET, GROWTH_LIMIT = 0.95, 12
# The C library may serve less than this from pages that are resident already.
_NOISE_BYTES = 32 << 20


def _name(row):
    return f"{row['form'][:52]:<53}{row['interface']:<10}{row['dtype']:<11}{row['layout']:<8}{row['shape']:<7}"


def _ratio(row):
    return row["numpy"] / row["hotloop"]


def _faults(rows):
    for outcome in ("wrong", "failed", "refused"):
        found = {_name(row): row for row in rows if row["outcome"] == outcome}
        print(f"\n{outcome.capitalize()}: {len(found)}")
        for name, row in found.items():
            print(f"{name}{row['size']:>9,} {row.get('error', '')[:100]}")


def _summary(title, rows):
    ratios = [*map(_ratio, rows)]
    under = "".join(f"{sum(ratio < limit for ratio in ratios):>12}" for limit in (TARGET, 0.8, 0.5))
    print(f"{title:<24}{len(rows):>7}{statistics.geometric_mean(ratios):>16.2f}{min(ratios):>8.2f}{under}")


def print_ratios(rows, count):
    timed = sorted((row for row in rows if row["outcome"] == "right"), key=_ratio)
    # A form is shown at its worst for each interface, and OpenCL's transfers would crowd out the rest.
    groups = collections.defaultdict(list)
    for row in timed:
        groups[row["interface"] == "opencl", row["form"], row["interface"]].append(row)
    print(f"{'Worst ratios':<89}{'size':>10}{'NumPy, us':>12}{'hotloop, us':>12}{'ratio':>7}  under {TARGET}")
    for on_device, most in ((False, count), (True, count // 5)):
        for row, *rest in [each for key, each in groups.items() if key[0] == on_device][:most]:
            times = "".join(f"{row[side] * 1e6:>12.2f}" for side in ("numpy", "hotloop"))
            under = sum(_ratio(each) < TARGET for each in (row, *rest))
            print(f"{_name(row)}{row['size']:>10,}{times}{_ratio(row):>7.2f}  {under} of {1 + len(rest)}")
    _faults(rows)
    print(f"\n{'':<24}{'points':>7}{'geometric mean':>16}{'least':>8}{'under 0.95':>12}{'0.8':>12}{'0.5':>12}")
    on_cpu = [row for row in timed if row["interface"] != "opencl"]
    for field, among in (("interface", timed), ("size", on_cpu), ("dtype", on_cpu), ("layout", on_cpu)):
        for value in sorted({row[field] for row in among}):
            _summary(f"{field} {value}", [row for row in among if row[field] == value])
    if on_cpu:
        _summary("all on the CPU", on_cpu)


def print_growth(rows, count):
    table = [
        (row["growth"], row["bytes"][1] / max(row["bytes"][0], _NOISE_BYTES), row["numpy growth"], _name(row), row)
        for row in rows
        if row["outcome"] == "right"
    ]
    print(f"{'Ten times the data':<89}{'ms':>9}{'time':>7}{'NumPy':>7}{'MB':>7}{'memory':>7}")
    for time, memory, theirs, name, row in sorted(table, key=lambda each: -max(each[:2]))[:count]:
        print(
            f"{name}{row['seconds'] * 1e3:>9.1f}{time:>7.1f}{theirs:>7.1f}{row['bytes'][1] / 1e6:>7.0f}{memory:>7.1f}"
        )
    _faults(rows)
    for k, what in enumerate(("time", "memory", "time in NumPy")):
        print(f"Over {GROWTH_LIMIT} times the {what}: {sum(each[k] > GROWTH_LIMIT for each in table)} of {len(table)}")
