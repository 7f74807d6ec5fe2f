"""Every program that a test compiles is verified after each pass."""

import functools

import pytest

import hotloop
from hotloop.ir.verifier import verify
from hotloop.runtime import compiler

pytest.register_assert_rewrite("oracle")
compiler.translate = functools.partial(compiler.translate, observe=lambda name, program: verify(program))


@pytest.fixture(autouse=True)
def threads():
    """Three threads split work unevenly, on any machine."""
    hotloop.set_threads(3)
