"""Check the programs of `programs/` against plain Python, and race them beside NumPy and Numba, the worst ratio first.

"NumPy" is the function without a decorator. Numba compiles the same source, or its port where it must, serially and
with `parallel=True`, and the faster one that is right counts.
"""

import argparse
import json
import os
import pickle
import statistics
import sys
import tempfile
import time
import types
import warnings
from pathlib import Path

import numba
import numpy as np
from numba.extending import register_jitable
from programs import PROGRAMS
from timing import warm_up

import hotloop

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from oracle import assert_same

# Sums may be reordered, and iterations carry the rounding errors along.
ULPS = 2**22


def timed(function, arguments):
    """Return the seconds that one call takes on a copy of `arguments`, and all that it leaves behind."""
    arguments = [each.copy() if isinstance(each, np.ndarray) else each for each in arguments]
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, (result, arguments)


def kept(path, compute):
    if not path.exists():
        path.write_bytes(pickle.dumps(compute()))
    return pickle.loads(path.read_bytes())


def as_arrays(value):
    """Numba returns Python's scalars where NumPy returns its own."""
    return [as_arrays(each) for each in value] if isinstance(value, tuple | list) else np.asarray(value)


def numba_kernel(program, parallel):
    source = program.port or program.function
    # Numba's cache tells functions apart by name, whatever their options.
    twin = types.FunctionType(source.__code__, source.__globals__)
    twin.__qualname__ += "_parallel" * parallel
    return numba.njit(twin, cache=True, parallel=parallel)


def numba_modes(program, arguments, expected):
    """Return the values of `parallel` with which Numba compiles the program and gets it right."""
    modes = []
    for parallel in (False, True):
        try:
            assert_same(as_arrays(timed(numba_kernel(program, parallel), arguments)[1]), as_arrays(expected), ULPS)
            modes.append(parallel)
        except Exception as error:
            print(f"{program.function.__name__}: Numba with {parallel=} fails: {type(error).__name__}", file=sys.stderr)
    return modes


def prepare(name, folder):
    """Return the arguments, plain Python's outcome and Numba's kernels."""
    program = PROGRAMS[name]
    arguments = program.arguments("race")
    expected = kept(folder / f"{name}.expected", lambda: timed(program.function, arguments)[1])
    modes = kept(folder / f"{name}.modes", lambda: numba_modes(program, arguments, expected))
    return arguments, expected, {f"numba {mode}": numba_kernel(program, mode) for mode in modes}


def take_turns(functions, arguments, seconds, rounds=3):
    """Return the median seconds per call. Each call gets fresh arguments, which are copied off the clock."""
    samples = {name: [] for name in functions}
    for _ in range(rounds):
        for name, function in functions.items():
            # Let the thread pool of the one before go to sleep.
            time.sleep(0.02)
            end = time.perf_counter() + seconds / rounds
            while time.perf_counter() < end:
                samples[name].append(timed(function, arguments)[0])
    return {name: statistics.median(each) for name, each in samples.items()}


def race(name, folder, options):
    function = PROGRAMS[name].function
    arguments, expected, peers = prepare(name, folder)
    kernel = hotloop.jit(function)
    first, outcome = timed(kernel, arguments)
    assert_same(outcome, expected, ULPS)
    if not options.no_settle:
        warm_up(lambda: timed(kernel, arguments))
        assert_same(timed(kernel, arguments)[1], expected, ULPS)
    for peer in peers.values():
        timed(peer, arguments)
    plain = None if options.no_plain else kept(folder / f"{name}.seconds", lambda: timed(function, arguments)[0])
    if plain and plain < 0.1:
        peers["numpy"] = function
    times = take_turns({"hotloop": kernel, **peers}, arguments, options.seconds)
    ours, plain = times.pop("hotloop"), times.pop("numpy", plain)
    return {"first": first, "hotloop": ours, "numpy": plain, "numba": min(times.values(), default=None)}


def report(rows):
    def ratio(row, *peers):
        return min((row[peer] / row["hotloop"] for peer in peers if row[peer]), default=None)

    def cell(value, scale, unit):
        return f"{value * scale:9.2f}{unit}" if value else f"{'-':>9}{' ' * len(unit)}"

    print(f"{'':28}{'vs best':>10}{'vs NumPy':>10}{'hotloop':>12}{'Numba':>12}{'NumPy':>12}{'first call':>11}")
    for name, row in sorted(rows.items(), key=lambda item: ratio(item[1], "numpy", "numba") or np.inf):
        ratios = cell(ratio(row, "numpy", "numba"), 1, "x") + cell(ratio(row, "numpy"), 1, "x")
        times = "".join(cell(row[who], 1e3, " ms") for who in ("hotloop", "numba", "numpy"))
        print(f"{name:28}{ratios}{times}{cell(row['first'], 1, ' s')}")
    for title, peers in (("NumPy", ["numpy"]), ("the better of NumPy and Numba", ["numpy", "numba"])):
        if ratios := [each for row in rows.values() if (each := ratio(row, *peers))]:
            print(f"geometric mean of {len(ratios)} against {title}: {statistics.geometric_mean(ratios):.2f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="programs or families; all by default")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the peers' code and answers between runs")
    parser.add_argument("--prepare", action="store_true", help="fill that folder, and time nothing")
    parser.add_argument("--results", type=Path, help="a JSON file of rows; programs that it holds are not run again")
    parser.add_argument("--stop-after", type=float, default=np.inf, help="start no program after this many seconds")
    parser.add_argument("--seconds", type=float, default=0.12, help="how long to time each contestant")
    parser.add_argument("--no-plain", action="store_true", help="do not time plain Python")
    parser.add_argument("--no-settle", action="store_true", help="time the first code, without waiting for a search")
    options = parser.parse_args()
    families = {name: each.function.__module__.rpartition(".")[2] for name, each in PROGRAMS.items()}
    if unknown := set(options.names) - {*families, *families.values()}:
        parser.error(f"no program or family is called {', '.join(sorted(unknown))}")
    names = [name for name, family in families.items() if not options.names or {name, family} & {*options.names}]

    warnings.simplefilter("ignore")
    for family in {sys.modules[each.function.__module__] for each in PROGRAMS.values()}:
        for helper in vars(family).values():
            if isinstance(helper, types.FunctionType) and helper.__module__ == family.__name__:
                register_jitable(helper)
    rows = json.loads(options.results.read_text()) if options.results and options.results.exists() else {}
    failed, deadline = [], time.perf_counter() + options.stop_after
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        os.environ["NUMBA_CACHE_DIR"] = str(folder)
        numba.config.reload_config()
        for name in names:
            if options.prepare:
                prepare(name, folder)
            elif name not in rows and time.perf_counter() < deadline:
                try:
                    rows[name] = race(name, folder, options)
                except (hotloop.CompileError, AssertionError) as error:
                    failed.append(f"{name}: {error}")
                if options.results:
                    options.results.write_text(json.dumps(rows, indent=1))
    report({name: rows[name] for name in names if name in rows})
    sys.exit("\n".join(failed) or None)


if __name__ == "__main__":
    main()
