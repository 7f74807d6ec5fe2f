"""Every program that a test compiles is verified after each pass.

No test sees another's cache or tuning database, or the user's.
"""

import os
import tempfile
from pathlib import Path

import pytest

import hotloop
from hotloop.ir.verifier import verify
from hotloop.runtime import codes, compiler, recall

for name in ("HOTLOOP_SHARED_CACHE_DIR", "HOTLOOP_CACHE_SIZE", "HOTLOOP_SERVER", "HOTLOOP_TOKEN"):
    os.environ.pop(name, None)
_cache = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
os.environ["HOTLOOP_CACHE_DIR"] = _cache.name
_data = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
os.environ["HOTLOOP_DATABASE"] = _database = os.path.join(_data.name, "tuning.sqlite")
pytest.register_assert_rewrite("oracle", "devices")
pytest_plugins = ["devices"]
_verified = [None]


@compiler.observers.append
def _verify(name, program):
    """Most passes leave most programs as they are."""
    if (program.parameters, program.body) != _verified[0]:
        verify(program)
        _verified[0] = program.parameters, program.body


@pytest.fixture(autouse=True)
def surroundings():
    """Three threads split work unevenly, on any machine."""
    for each in (codes.kernels, codes.specializations, codes.schedules, recall.recipes, recall.local_recipes):
        each.invalidate()
    Path(_database).unlink(missing_ok=True)
    hotloop.set_threads(3)
