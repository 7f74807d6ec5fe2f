"""The few passes of LLVM's middle end that hotloop runs, without the memory that llvmlite loses in running them."""

import ctypes
import sys
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from hotloop.backends.llvm.text import INLINED, SEARCHES

# The word of LLVM's `PassBuilder` that points to its callbacks, with libstdc++'s older strings and with its newer.
_CALLBACKS = (12, 24)
# Empty lists follow that word, each pointing at its own storage two words on. They tell the layouts apart.
_LISTS = range(2, 142, 10)


class _Passes(llvm.ModulePassManager):  # type: ignore[misc]
    """llvmlite's own class inherits an empty `_dispose` ahead of this one, and so is never freed."""

    _dispose = llvm.NewPassManager._dispose


class _Builder(llvm.PassBuilder):  # type: ignore[misc]
    """llvmlite makes 1.5 kB of callbacks for each builder and never frees them, which pins a page or two of the heap.

    One builder cannot serve twice, as each run leaves callbacks there that point into its stack. Another release
    may free them itself, and another build may keep them elsewhere, so those are left alone.
    """

    def _dispose(self) -> None:
        address = ctypes.cast(self._ptr, ctypes.c_void_p).value or 0
        is_known = sys.platform == "linux" and llvmlite.__version__ == "0.50.0"
        words = (ctypes.c_size_t * (max(_CALLBACKS) + _LISTS.stop)).from_address(address)[:] if is_known else []
        super()._dispose()
        for place in _CALLBACKS if is_known else ():
            if all(words[place + each] == address + 8 * (place + each + 2) for each in _LISTS):
                llvm.ffi.lib._lib["_ZdlPv"](ctypes.c_void_p(words[place]))
                break


def simplify(module: Any, text: str, target: Any) -> None:
    """The vectors are explicit and the expressions placed, so LLVM's middle end has little to add but time."""
    passes = _Passes()
    if INLINED in text:
        passes.add_always_inliner_pass()
    if INLINED in text or SEARCHES in text:
        # These turn flags that are set and then tested into jumps.
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_instruction_combine_pass()
        passes.add_jump_threading_pass()
    passes.add_sroa_pass()
    # A loop with a fixed count has tests of constants, and perhaps only one pass.
    passes.add_sccp_pass()
    passes.add_simplify_cfg_pass()
    passes.add_aggressive_dce_pass()
    passes.run(module, _Builder(target, llvm.create_pipeline_tuning_options(0)))
