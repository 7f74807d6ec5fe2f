"""Calling exported code: through ctypes, by the rule that the manual gives, and from compiled programs."""

import ctypes
import os
import shutil
import subprocess

import numpy as np
import pytest

import hotloop


def tool(name):
    """With DEVICES=required, a program that is missing fails its tests."""
    if not shutil.which(name):
        (pytest.fail if os.environ.get("DEVICES") == "required" else pytest.skip)(f"{name} is not installed")
    return name


def run(*command, folder=None, **variables):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, env={**os.environ, **variables})
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def leaves(value):
    if isinstance(value, tuple | list | dict):
        return [leaf for each in (value.values() if isinstance(value, dict) else value) for leaf in leaves(each)]
    return [] if value is None or isinstance(value, str) else [value]


class Failed(Exception):
    """Its arguments are the status and the message."""


class Loaded:
    def __init__(self, folder, function, *arguments, library=None, **options):
        tool("cc")
        self.files = hotloop.export(function, *arguments, path=folder / "kernel", **options)
        self.library = ctypes.CDLL(str(library(self.files) if library else self.files.library))
        self.header = self.files.header.read_text("utf-8")
        self.library.kernel_error.restype = ctypes.c_char_p
        self.library.kernel_set_threads(3)

    def __call__(self, *arguments, like, order="C"):
        """Return the leaves of the result. `like` has their types and shapes; "new" results have their own."""
        words, results = [], [np.full_like(each, 77, order=order) for each in leaves(like)]
        for each in leaves(arguments):
            if isinstance(each, np.ndarray):
                assert each.flags[order]
                words += [ctypes.c_void_p(each.ctypes.data), *map(ctypes.c_int64, each.shape)]
            elif np.iscomplexobj(each):
                words.append(np.array(each).ctypes.data_as(ctypes.c_void_p))
            else:
                words.append(np.ctypeslib.as_ctypes_type(np.asarray(each).dtype)(each))
        allocated = {}
        for k, each in enumerate(results):
            if f"**result{f'_{k}' * (len(results) > 1)}," in self.header:
                allocated[k] = [ctypes.c_void_p(), *(ctypes.c_int64() for _ in each.shape)]
                words += map(ctypes.byref, allocated[k])
            else:
                words += [ctypes.c_void_p(each.ctypes.data), *map(ctypes.c_int64, each.shape)]
        if status := (self.library.kernel if order == "C" else self.library.kernel_column_major)(*words):
            raise Failed(status, self.library.kernel_error().decode())
        for k, (address, *extents) in allocated.items():
            shape = [each.value for each in extents]
            content = ctypes.string_at(address, int(np.prod(shape)) * results[k].itemsize)
            results[k] = np.frombuffer(content, results[k].dtype).reshape(shape, order=order)
            self.library.kernel_free(address)
        return results

    def agrees(self, oracle, *arguments, order="C", exactly=False):
        """Compare the results and the changed arguments."""
        ours, theirs = ([x.copy(order) if isinstance(x, np.ndarray) else x for x in arguments] for _ in range(2))
        wanted = oracle(*theirs)
        found = self(*ours, like=wanted, order=order)
        for got, want in zip([*found, *leaves(ours)], [*leaves(wanted), *leaves(theirs)], strict=True):
            got, want = np.asarray(got), np.asarray(want)
            assert (got.shape, got.dtype) == (want.shape, want.dtype)
            if exactly or want.dtype.kind not in "fc":
                assert got.tobytes() == want.tobytes()
            else:
                tolerance = 1000 * np.finfo(want.dtype).eps
                np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)
