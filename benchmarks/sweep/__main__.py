"""Time every supported NumPy function and indexing form beside NumPy, check each result, and print the worst first.

Each case is a single call, so nothing fuses, and the code is that of a first call: neither specialized nor searched.

python benchmarks/sweep
python benchmarks/sweep argmax searching --dtype float32 --size 1000 --all
python benchmarks/sweep --growth
python benchmarks/sweep --keep FOLDER --warm-up && python benchmarks/sweep --keep FOLDER --seconds 50
"""

import argparse
import json
import os
import sys
import tempfile
import time
import warnings
from pathlib import Path

SIDES = "numpy", "hotloop"


def parse():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", help="families, or regular expressions for cases")
    for name in ("interface", "dtype", "layout", "shape", "size"):
        parser.add_argument(f"--{name}", nargs="+", type=int if name == "size" else str, help="only these")
    parser.add_argument("--all", action="store_true", help="the whole product rather than a sample")
    parser.add_argument("--samples", type=int, default=3, help="dtypes and layouts for each form")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--growth", action="store_true", help="what ten times the data costs in time and memory")
    parser.add_argument("--keep", type=Path, help="a folder for code and results, so that a later run goes on")
    parser.add_argument("--warm-up", action="store_true", help="only compile")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no point after this long")
    parser.add_argument("--again", type=float, default=0, help="time again the points under this ratio")
    parser.add_argument("--cpu-time", action="store_true", help="one thread and its CPU time, for a busy machine")
    parser.add_argument("--worst", type=int, default=40, help="rows to print")
    return parser.parse_args()


def measure(point, options):
    import measures
    from interfaces import INTERFACES

    race = INTERFACES[point.interface](point.form, point.data)
    if race is None:
        return {"outcome": "skipped"}
    getattr(race.ours, "precompile", lambda *_: None)(*race.arguments)
    if options.warm_up:
        return {"outcome": "compiled"}
    if not race.check():
        return {"outcome": "wrong"}
    if options.growth:
        return {"outcome": "right", **measure_growth(point, race)}
    times = measures.best_times(race[:2], race.arguments, time.thread_time if options.cpu_time else time.perf_counter)
    return {"outcome": "right", **dict(zip(SIDES, times, strict=True))}


def measure_growth(point, race):
    import arguments
    import measures
    from interfaces import INTERFACES

    sizes = (
        INTERFACES[point.interface](point.form, point.data._replace(size=point.size // 10)).arguments,
        race.arguments,
    )
    (ours, seconds), (theirs, _) = measures.growth(race.ours, *sizes, 3), measures.growth(race.plain, *sizes, 1)
    peaks = [measures.peak_bytes(race.ours, each) for each in sizes]
    arguments.forget()
    return {"growth": ours, "numpy growth": theirs, "seconds": seconds, "bytes": peaks}


def outcome_of(point, options):
    import hotloop

    try:
        return measure(point, options)
    except hotloop.CompileError as error:
        return {"outcome": "refused", "error": str(error).partition("\n")[0]}
    except Exception as error:
        return {"outcome": "failed", "error": repr(error)}


def sweep(options, folder):
    import cases
    import design
    import report
    from interfaces import INTERFACES

    if missing := cases.untimed():
        sys.exit(f"cases.py lacks {', '.join(missing)}")
    if unknown := set(options.interface or ()) - set(INTERFACES):
        sys.exit(f"the interfaces are {', '.join(INTERFACES)}, not {', '.join(unknown)}")
    points = [*(design.growing(options) if options.growth else design.points(options, INTERFACES))]
    file = folder / f"{'growth' if options.growth else 'ratios'}{'-warmed' * options.warm_up}.jsonl"
    file.touch()
    rows = [json.loads(line) for line in file.read_text().splitlines()]
    done = {design.Point(*map(row.get, design.Point._fields)): row for row in rows}
    timed = {point: row for point, row in done.items() if "numpy" in row and point.interface != "opencl"}
    doubted = {point for point, row in timed.items() if row["numpy"] < options.again * row["hotloop"]}
    # The points of one dtype share their data.
    pending = [each for each in points if each not in done or each in doubted]
    pending.sort(key=lambda each: each.dtype)
    end = time.monotonic() + options.seconds
    with file.open("a", buffering=1) as results:
        while pending and time.monotonic() < end:
            point = pending.pop(0)
            row = point._asdict() | outcome_of(point, options)
            # A second timing is more samples of the same two times.
            row.update({k: min(row[k], done[point][k]) for k in SIDES if k in row and point in doubted})
            done[point] = row
            print(json.dumps(row), file=results)
    rows = [done[each] for each in points if each in done]
    if not options.warm_up:
        (report.print_growth if options.growth else report.print_ratios)(rows, options.worst)
    print(f"{len(pending)} of {len(points)} points are left to run")
    return any(row["outcome"] in ("wrong", "failed") for row in rows)


def main():
    options = parse()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.keep or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        # NumPy and hotloop read these as they load.
        os.environ.update(
            HOTLOOP_CACHE_DIR=str(folder / "cache"), HOTLOOP_AUTO_SPECIALIZE="0", HOTLOOP_AUTO_SCHEDULE="0"
        )
        # OpenBLAS's threads then spin for about a millisecond after a call, rather than a hundred.
        os.environ["OPENBLAS_THREAD_TIMEOUT"] = "21"
        if options.cpu_time:
            os.environ.update(HOTLOOP_THREADS="1", OMP_NUM_THREADS="1")
        sys.exit(sweep(options, folder))


main()
