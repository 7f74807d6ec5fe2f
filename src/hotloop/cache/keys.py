"""Digests that tell what code was made from."""

import functools
import os
import sys

import numpy as np


def checksum(data: bytes) -> str:
    import hashlib

    return hashlib.sha256(data).hexdigest()


@functools.cache
def toolchain() -> str:
    """Return a digest of all that turns a program into code. A version number would miss an edited checkout."""
    import llvmlite
    from llvmlite.binding import llvm_version_info

    from hotloop import __path__, __version__

    versions = __version__, np.__version__, llvmlite.__version__, llvm_version_info, sys.version, sys.platform
    parts = [repr(versions).encode()]
    for parent, folders, names in os.walk(__path__[0]):
        folders[:] = sorted(each for each in folders if each != "__pycache__")
        for name in sorted(each for each in names if each.endswith((".py", ".pyc")) and each[0] != "."):
            with open(os.path.join(parent, name), "rb") as file:
                parts += [name.encode(), file.read()]
    return checksum(b"\0".join(parts))


def digest(*parts: object) -> str:
    """The parts must be plain data, whose `repr` says all about them."""
    return checksum(repr((toolchain(), parts)).encode())
