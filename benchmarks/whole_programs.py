"""The programs of `tests/science`, beside plain Python, the worst ratio last. Give names to run only some."""

import statistics
import sys
import time
import warnings
from pathlib import Path

from timing import medians

import hotloop

sys.path[0] = str(Path(__file__).parents[1] / "tests")
from science import PROGRAMS  # noqa: E402


def main():
    warnings.simplefilter("ignore")
    rows = []
    for name in sys.argv[1:] or PROGRAMS:
        function, make = PROGRAMS[name]
        kernel, ratios, start = hotloop.jit(function), [], time.perf_counter()
        kernel(*make())
        first = time.perf_counter() - start
        for scale in (1, 4):
            arguments = make(scale)
            kernel(*arguments)
            runs = {who: lambda f=f, a=arguments: f(*a) for who, f in (("plain", function), ("hotloop", kernel))}
            times = medians(runs, seconds=0.1, rounds=2)
            ratios.append(times["plain"] / times["hotloop"])
        rows.append((ratios, name, first))
    print(f"{'':28}{'small':>8}{'large':>8}  first call")
    for (small, large), name, first in sorted(rows, key=lambda row: -min(row[0])):
        print(f"{name:28}{small:7.1f}x{large:7.1f}x  {first:.2f} s")
    print(f"geometric mean: {statistics.geometric_mean(x for row in rows for x in row[0]):.1f}x")


if __name__ == "__main__":
    main()
