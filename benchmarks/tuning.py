"""How near transfer comes to a full `tune`, on kernels that the database has not seen.

python benchmarks/tuning.py FOLDER                # all of it, which takes about ten minutes
python benchmarks/tuning.py FOLDER --within 60    # as much as fits in 60 seconds; run it again to go on

The lenders are tuned into one database. Each unseen kernel is then tuned in full on an empty one, and borrows from a
copy of the lenders'. Last, the three schedules take turns, so that no figure is one that a search has picked.
"""

import argparse
import itertools
import json
import os
import shutil
import statistics
import time
import timeit
from pathlib import Path

import numpy as np
import timing  # noqa: F401
from tuning_kernels import LENDERS, UNSEEN, inputs

import hotloop


def tuned(database, entry, seconds, *, borrows=False):
    os.environ["HOTLOOP_DATABASE"] = str(database)
    return hotloop.jit(entry[0])._tune(tuple(inputs(entry[1])), {}, seconds, borrows)._asdict()


def transfer(folder, entry, full):
    borrowed = tuned(shutil.copyfile(folder / "lenders.sqlite", folder / "borrower.sqlite"), entry, 60, borrows=True)
    schedules, arguments = {"greedy": {}, "full": full["schedule"], "borrowed": borrowed["schedule"]}, inputs(entry[1])
    kernels = {name: hotloop.jit(entry[0]).with_schedule(each) for name, each in schedules.items()}
    first, *others = (each(*arguments) for each in kernels.values())
    assert all(np.array_equal(each, first) for each in others)
    del first, others
    # The turns are a few calls long, as a slow spell lasts longer. Each time is taken over the greedy one beside it.
    rounds, orders, end = [], itertools.cycle(itertools.permutations(kernels)), time.monotonic() + 1.5
    while time.monotonic() < end:
        rounds.append(
            {
                name: min(timeit.repeat(lambda x=kernels[name]: x(*arguments), number=1, repeat=3))
                for name in next(orders)
            }
        )
    greedy = statistics.median(each["greedy"] for each in rounds)
    return borrowed | {name: greedy * statistics.median(x[name] / x["greedy"] for x in rounds) for name in kernels}


def steps(folder, options, results):
    """Yield the name of each step, the seconds that it may take, and its work."""
    for name, entry in LENDERS.items():
        yield f"lender {name}", options.lend, lambda x=entry: tuned(folder / "lenders.sqlite", x, options.lend)
    for name, entry in UNSEEN.items():
        yield f"full {name}", options.full, lambda x=entry, y=name: tuned(folder / f"{y}.sqlite", x, options.full)
    for name, entry in UNSEEN.items():
        yield f"transfer {name}", 5, lambda x=entry, y=name: transfer(folder, x, results[f"full {y}"])


def report(results):
    print("kernel | greedy ms | full / greedy | transfer / greedy | transfer / full | schedules | timings | distance")
    pairs = {name: (results[f"full {name}"], results[f"transfer {name}"]) for name in UNSEEN}
    speeds = {
        name: (x["greedy"] / x["full"], x["greedy"] / x["borrowed"], x["full"] / x["borrowed"])
        for name, (_, x) in pairs.items()
    }
    for name, (full, x) in pairs.items():
        counts = (f"{x[what]} of {full[what]}" for what in ("timed", "turns"))
        print(name, f"{x['greedy'] * 1e3:.3g}", *(f"{y:.2f}" for y in speeds[name]), *counts, x["distance"], sep=" | ")
    means = (f"{statistics.geometric_mean(column):.2f}" for column in zip(*speeds.values(), strict=True))
    totals = (" of ".join(str(sum(x[k][what] for x in pairs.values())) for k in (1, 0)) for what in ("timed", "turns"))
    print("all", "", *means, *totals, sep=" | ")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--within", type=float, default=float("inf"), help="seconds for this run")
    parser.add_argument("--lend", type=float, default=11, help="seconds to tune each lender")
    parser.add_argument("--full", type=float, default=22, help="seconds to tune each unseen kernel in full")
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    path, end = options.folder / "results.json", time.monotonic() + options.within
    results = json.loads(path.read_text()) if path.exists() else {}
    for name, seconds, work in steps(options.folder, options, results):
        if name not in results:
            if (start := time.monotonic()) + seconds > end:
                return print(f"Run it again to go on with {name}.")
            results[name] = found = work()
            path.write_text(json.dumps(results))
            print(
                f"{name}: {found['gain']:.2f}x, {found['timed']} timed in {time.monotonic() - start:.0f} s", flush=True
            )
    report(results)


if __name__ == "__main__":
    main()
