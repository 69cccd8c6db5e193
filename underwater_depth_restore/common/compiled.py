"""JIT compilation of inner loops. Every module uses Numba through this one.

Machine code is cached on disk where possible. A read-only, full or corrupt cache costs only a recompilation.
Numba's `cache=True` raises in those three cases, and loads stale code after a change to a callee or a constant in
another module. Its settings choose only the cache's locator, so this module replaces the private `_cache`.
"""

import hashlib
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from types import FunctionType, ModuleType
from typing import Any


@contextmanager
def _block_import(module: str) -> Iterator[None]:
    """Make `import module` raise ModuleNotFoundError within the context."""
    original_module = sys.modules.get(module)
    sys.modules[module] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[module]
        if original_module:
            sys.modules[module] = original_module


# Numba's optional support for `coverage` crashes on versions before 7.6.1, which ROS installs from apt.
with _block_import("coverage"):
    from numba import njit
    from numba.core.caching import FunctionCache, NullCache


def compiled(**options: Any) -> Callable[[Any], Any]:
    """Return a caching `numba.njit(**options)` decorator. By default: no GIL, and NumPy's division by zero.

    Each NumPy function that a kernel calls is compiled too, at about 0.2 s, so large arrays are best passed in.
    """

    def decorate(function: Any) -> Any:
        dispatcher = njit(**{"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options})(function)
        dispatcher._cache = _FaultTolerantCache(function)  # The attribute that `cache=True` sets.
        return dispatcher

    return decorate


def _iterate_dependencies(function: Any) -> Iterator[str]:
    """Yield the source of `function` and of its compiled callees, and their global constants, from any module."""
    yield inspect.getsource(function)
    names = function.__code__.co_names
    scopes = [function.__globals__]
    for scope in scopes:
        for value in (scope[name] for name in names if name in scope):
            if hasattr(value, "py_func") and value.py_func is not function:
                yield from _iterate_dependencies(value.py_func)
            elif isinstance(value, ModuleType) and scope is function.__globals__:
                scopes.append(vars(value))  # For `module.CONSTANT`.
            elif isinstance(value, int | float | tuple):
                yield repr(value)


class _FaultTolerantCache(NullCache):  # type: ignore[misc]
    """Numba's disk cache, with failures ignored."""

    def __init__(self, function: Any) -> None:
        self._function = function

    @cached_property
    def _disk_cache(self) -> Any:
        # Numba invalidates only on changes to the function's own file. Its key includes the name, so add a hash there.
        digest = hashlib.sha256("".join(_iterate_dependencies(self._function)).encode()).hexdigest()[:12]
        renamed = FunctionType(self._function.__code__, self._function.__globals__)
        renamed.__qualname__ = f"{self._function.__qualname__}_{digest}"
        return FunctionCache(renamed)

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return self._disk_cache.load_overload(signature, context)
        except Exception:  # No cache directory is writable, or a cache file is corrupt.
            with suppress(Exception):
                self._disk_cache.flush()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(Exception):
            self._disk_cache.save_overload(signature, result)
