"""What a tuning database costs a program that starts: `python benchmarks/database.py`.

A script with one kernel runs with no database, and with one of 10,000 records, in turns.
"""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import timing

from hotloop.cache.database import Database, Row
from hotloop.cache.tunings import read_export
from hotloop.runtime.advice import hardware_of

SCRIPT = """
import numpy as np, hotloop
@hotloop.jit
def smooth(u):
    return u[:-2] + u[1:-1] * 0.3 + u[2:]
smooth(np.ones(1000))
"""

folder = Path(timing.CACHE.name)
(folder / "script.py").write_text(SCRIPT)
record = read_export(Path(__file__).resolve().parents[1] / "tests/formats/export-1.json")[0]
records = (record._replace(program=f"{number:032x}", hardware=hardware_of(None)) for number in range(10_000))
Database(folder / "full").add(map(Row, records))


def seconds_with(database, cache_size):
    settings = {"HOTLOOP_DATABASE": str(folder / database), "HOTLOOP_CACHE_SIZE": cache_size}
    start = time.perf_counter()
    subprocess.run([sys.executable, folder / "script.py"], env=os.environ | settings, check=True)
    return time.perf_counter() - start


seconds_with("none", "1G")
for name, cache_size, count in (("warm start", "1G", 30), ("first result, with no cache", "0", 14)):
    orders = [(1, -1)[number % 2] for number in range(count)]
    pairs = [[seconds_with(each, cache_size) for each in ("none", "full")[::order]][::order] for order in orders]
    plain, more = statistics.median(a for a, _ in pairs), statistics.median(b - a for a, b in pairs)
    print(f"{name}: {plain * 1e3:.0f} ms, and {more * 1e3:+.1f} ms with the database")
