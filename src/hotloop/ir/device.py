"""What the compiler knows of a GPU or another OpenCL device. It imports little, since a warm start needs it."""

from typing import NamedTuple


class Device(NamedTuple):
    """`dialect` is "cuda" or "opencl". A device whose `style` is "cpu" wants few threads with vectors of their own."""

    dialect: str
    name: str
    style: str
    # Multiprocessors or cores.
    units: int
    vector_bytes: int = 16
    # Of one work group.
    most_threads: int = 1024
    shared_bytes: int = 48 << 10
    has_doubles: bool = True
    has_wide_atomics: bool = True
    # These two are of float32, and the second of its quotients and roots. OpenCL promises both for float64.
    has_subnormals: bool = True
    rounds_correctly: bool = True
    # The devices that an ensemble is split over.
    ways: int = 1
    # For the tuning database, which falls back on devices that share these.
    vendor: str = ""
    architecture: str = ""
