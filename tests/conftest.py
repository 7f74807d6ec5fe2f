"""Every program that a test compiles is verified after each pass. No test sees another's cache, or the user's."""

import os
import tempfile

import pytest

import hotloop
from hotloop.ir.verifier import verify
from hotloop.runtime import codes, compiler, recall

for name in ("HOTLOOP_SHARED_CACHE_DIR", "HOTLOOP_CACHE_SIZE"):
    os.environ.pop(name, None)
_cache = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
os.environ["HOTLOOP_CACHE_DIR"] = _cache.name
pytest.register_assert_rewrite("oracle", "devices")
pytest_plugins = ["devices"]
compiler.observers.append(lambda name, program: verify(program))


@pytest.fixture(autouse=True)
def surroundings():
    """Three threads split work unevenly, on any machine."""
    for each in (codes.kernels, codes.specializations, codes.schedules, recall.recipes):
        each.invalidate()
    hotloop.set_threads(3)
