"""Arrays that stay on a device between calls.

Each has a *shadow*: a NumPy array of its layout, whose pages stay untouched until the host needs
the values. Generated code takes the shadow for an ordinary argument, so views, aliases and guards
work just as they do on the CPU.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from hotloop.diagnostics import switch
from hotloop.options import chosen_device
from hotloop.runtime.gpu import dlpack
from hotloop.runtime.gpu.contexts import Context, open_contexts, require_own_process
from hotloop.runtime.gpu.mirrors import Array, Mirror, like, span_of
from hotloop.runtime.gpu.sessions import local


class DeviceArray:
    """An array in a device's memory. Compute with it in kernels, and read it with `np.asarray`."""

    __slots__ = ("__weakref__", "_array", "_mirror", "_origin")
    _is_hotloop_array = True

    def __init__(self, shadow: Array, mirror: Mirror, origin: object = None) -> None:
        if not isinstance(mirror, Mirror):
            raise TypeError("a DeviceArray is made by `hotloop.to_device`, or returned by a kernel")
        self._array, self._mirror, self._origin = shadow, mirror, origin

    @property
    def shape(self) -> tuple[int, ...]:
        return self._array.shape  # type: ignore[no-any-return]

    @property
    def strides(self) -> tuple[int, ...]:
        return self._array.strides

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._array.dtype  # type: ignore[no-any-return]

    @property
    def ndim(self) -> int:
        return self._array.ndim

    @property
    def size(self) -> int:
        return self._array.size

    @property
    def nbytes(self) -> int:
        return self._array.nbytes

    @property
    def device(self) -> str:
        return self._mirror.context.name

    @property
    def T(self) -> DeviceArray:
        return DeviceArray(self._array.T, self._mirror)

    def __len__(self) -> int:
        return len(self._array)

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __float__(self) -> float:
        return float(np.asarray(self))

    def __int__(self) -> int:
        return int(np.asarray(self))

    def __complex__(self) -> complex:
        return complex(np.asarray(self))

    def _refuse(self, *others: object) -> NoReturn:
        raise TypeError("outside a kernel, a DeviceArray cannot be computed with or changed; use `np.asarray` of it")

    # Left to Python, `==` and `in` would silently compare identities.
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __contains__ = __setitem__ = __neg__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __pow__ = _refuse

    def __iter__(self) -> Iterator[Any]:
        return (self[k] for k in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        """Slices give a view on the device, and an index for every axis gives that one number."""
        keys = key if isinstance(key, tuple) else (key,)
        if not all(
            x is None or x is ... or (isinstance(x, slice | int | np.integer) and type(x) is not bool) for x in keys
        ):
            raise TypeError("outside a kernel, a DeviceArray takes only integers, slices, None and ... as indices")
        has_ellipsis = any(each is ... for each in keys)
        view = DeviceArray(self._array[keys if has_ellipsis else (*keys, ...)], self._mirror)
        return view if view.ndim or has_ellipsis else np.asarray(view)[()]

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype}, device={self.device!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return to_device, (np.asarray(self), self.device)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a DeviceArray can reach NumPy only as a copy")
        require_own_process()
        mirror, values = self._mirror, self._array
        if mirror.block and mirror.on_device and (mirror.is_shared or not mirror.on_host):
            values = like(values)
            mirror.context.download(mirror.block, span_of(self._array)[0] - mirror.start, *span_of(values))
        return np.array(values, dtype, copy=None if values is not self._array and values.base is None else True)

    def wait(self) -> DeviceArray:
        """Return this array once the device has done all that was launched."""
        require_own_process()
        self._mirror.context.finish()
        return self

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._mirror.context.driver.kind, self._mirror.context.index

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        if dl_device is not None and dl_device[0] == dlpack.CPU and copy is not False:
            return np.asarray(self).__dlpack__(max_version=max_version)
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            raise BufferError(f"an array on {self.device} cannot be exported to the DLPack device {dl_device}")
        source = copied_to(np.asarray(self), self._mirror.context) if copy else self
        require_own_process()
        return dlpack.export(source._array, source._mirror, stream, max_version)

    @property
    def _shadow(self) -> Array:
        """A kernel's entry reads this, and so the call learns of the array."""
        session, mirror = local.session, self._mirror
        assert session
        if mirror.context is not session.context:
            raise ValueError(f"this array is on {self.device}, but the kernel runs on {session.context.name}")
        if mirror.is_shared and mirror not in session.mirrors_of_arrays():
            dlpack.require_apart(mirror, session.mirrors_of_arrays())
            mirror.on_host = not mirror.on_device
        session.arrays[id(self._array)] = self._array, mirror
        session.given[id(self._array)] = self if self._origin is None else self._origin
        return self._array

    @property
    def _filled_shadow(self) -> Array:
        """For an array whose elements are compiled in, and guarded."""
        shadow = self._shadow
        self._mirror.to_host()
        return shadow


def copied_to(array: Array, context: Context) -> DeviceArray:
    array = array if array.flags.forc else array.copy(order="K")
    shadow = like(array)
    mirror = Mirror(context, *span_of(shadow), fresh=True)
    context.upload(mirror.to_device(), 0, *span_of(array))
    mirror.resides, mirror.on_host = True, False
    return DeviceArray(shadow, mirror)


def is_foreign(thing: object) -> bool:
    return hasattr(type(thing), "__dlpack_device__") and not isinstance(thing, np.ndarray | DeviceArray)


def taken_in(things: list[Any], context: Context) -> list[Any]:
    """Return other libraries' arrays as ours, with no copy. Those in the host's memory become NumPy's."""
    there = [each for each in things if each.__dlpack_device__()[0] not in dlpack.ON_HOST]
    pairs = zip(there, dlpack.borrow(there, context), strict=True)
    taken = {id(thing): DeviceArray(shadow, mirror, thing) for thing, (shadow, mirror) in pairs}
    return [taken[id(each)] if id(each) in taken else np.from_dlpack(each) for each in things]


def to_device(array: Any, device: str | None = None) -> Any:
    """Return a copy of `array` on a device: by default that of `HOTLOOP_DEVICE`. On "cpu" it is a NumPy array.

    An array that is on the device already, also one of CuPy, PyTorch or JAX, is not copied.
    """
    if (device := chosen_device(device)) == "cpu" or switch("HOTLOOP_DISABLE"):
        return np.array(array)
    context = open_contexts(device)[0]
    if is_foreign(array):
        (array,) = taken_in([array], context)
    if isinstance(array, DeviceArray) and array._mirror.context is context:
        return array if array._origin is None else DeviceArray(array._array, array._mirror)
    if isinstance(array, np.ndarray) and type(array) not in (np.ndarray, np.memmap):
        raise TypeError(f"a {type(array).__name__} has rules of its own; pass `np.asarray` of it for its plain values")
    values = np.asarray(array)
    if values.dtype.kind not in "biufc" or values.dtype.char in "gG":
        raise TypeError(f"a device cannot hold the dtype {values.dtype}; convert it with `astype`")
    return copied_to(values, context)
