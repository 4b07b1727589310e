"""The one way that hot loops are compiled."""

import sys
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, event

from oblong.core.kernel_cache import KernelCache

# Sums may be reordered so that they vectorise; NaN and infinity keep their meaning.
_ARITHMETIC: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "error_model": "numpy",
}


class _CompileNotice(event.Listener):
    """Tells a terminal, once, why the first run waits. Numba sends no event for cached code."""

    has_spoken = False

    def on_start(self, started: Any) -> None:
        is_ours = str(started.data["dispatcher"].py_func.__module__).startswith("oblong.")
        if is_ours and not self.has_spoken and sys.stderr and sys.stderr.isatty():
            self.has_spoken = True
            print("oblong is compiling its loops for this machine, once.", file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())


def _compile(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    # Nothing calls a kernel from C, and each wrapper takes time to compile.
    options |= _ARITHMETIC | {"nogil": True, "no_cfunc_wrapper": True}
    compiled: Any = numba.njit(function, **options)
    compiled._cache = KernelCache(function)  # Where cache=True would put Numba's own.
    # Loading needs no search of every installed package for extensions. Compiling makes its own.
    compiled._compilation_chain_init_hook = lambda: None
    return compiled


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a loop that releases the GIL and is cached on disk.

    A kernel must not return arrays in a tuple: Ctrl-C would then raise SystemError.
    """
    return _compile(function)


def lean_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel that makes and returns no array, so that calls to it can be inlined for free.

    Numba otherwise counts references to every array argument, at some 40 ns a call.
    """
    return _compile(function, _nrt=False, forceinline=True)


def subroutine(function: Callable[..., Any]) -> Callable[..., Any]:
    """A lean kernel that only kernels call. With no entry from Python, it compiles sooner."""
    return extending.register_jitable(_nrt=False, forceinline=True, **_ARITHMETIC)(function)


def intrinsic(typing_function: Callable[..., Any]) -> Callable[..., Any]:
    """An operation written in LLVM. Kernels call it without its first argument."""
    return extending.intrinsic(typing_function)


@intrinsic
def prefetch(context: Any, array: Any, position: Any) -> Any:
    """Inside a kernel: ask for the cache line at a flat position, which may lie past the end."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        flag = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(hint, [address, flag(0), flag(3), flag(1)])  # Read, keep, data.

    return types.void(array, types.int64), generate
