"""The decorators for compiled loops. Import a module that uses them only if ``compiling_pays``."""

import hashlib
import pickle
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

F = TypeVar("F", bound=Callable[..., Any])

OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True, "fastmath": {"contract"}}


@cache
def _source_stamp(home: tuple[str, ...]) -> bytes:
    """A hash of the sources whose functions and constants a loop that is compiled in this folder may use.

    They are the folder itself, ``_base`` and ``_numerics``. A test holds compiled modules to those imports.
    """
    folders = (files("formulasmooth").joinpath(*parts) for parts in {home, ("_base",), ("_numerics",)})
    return hashlib.sha256(b"".join(sorted(code for folder in folders for code in _sources(folder)))).digest()


def _sources(folder: Traversable) -> Iterator[bytes]:
    for path in folder.iterdir():
        if path.name.endswith(".py"):
            yield path.read_bytes()
        elif path.is_dir():
            yield from _sources(path)


class _CheckedFiles(IndexDataCacheFile):
    """Each entry carries a checksum of its key, its source and its code, and is ignored if that is wrong.

    numba writes the index first, so after a failed write the index can name the code of an older version.
    Damaged machine code would crash the interpreter.
    """

    def _checksum(self, key: Any, code: bytes) -> bytes:
        return hashlib.sha256(repr((self._source_stamp, key)).encode() + code).digest()

    def save(self, key: Any, data: Any) -> None:
        code = self._dump(data)
        super().save(key, (self._checksum(key, code), code))

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # no entry, or a damaged one, whose unpickling can raise anything
            checksum, code = super().load(key)
            if checksum == self._checksum(key, code):
                return pickle.loads(code)
        return None

    def _load_index(self) -> dict[Any, str]:
        with suppress(Exception):
            return super()._load_index()
        return {}


class _Cache(FunctionCache):
    """numba's own cache looks only at the function's file, and raises if it cannot read or write."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        home = tuple(function.__module__.split(".")[1:-1][:2])
        stamp = self._impl.locator.get_source_stamp(), _source_stamp(home)
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def holds_code(self, codegen: Any) -> bool:
        """Whether there is an entry for this version of the sources and this processor."""
        index = self._cache_file._load_index()  # noqa: SLF001
        return any(self._index_key(signature, codegen) in index for signature, *_ in index)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # a full disk
            super().save_overload(sig, data)


def jit(function: F) -> F:
    """Compile on first use, to run without the GIL, and keep the result on disk if that is possible."""
    compiled: Any = numba.njit(nogil=True, **OPTIONS)(function)
    with suppress(RuntimeError):  # a read-only install, with nowhere to keep the cache
        compiled._cache = _Cache(function)  # noqa: SLF001  (numba has no public way to set the cache)
    return cast(F, compiled)


def inner(function: F, **options: Any) -> F:
    """For a function that only compiled code calls. With no entry from Python, it compiles sooner."""
    options = OPTIONS | {"no_cpython_wrapper": True} | options
    return cast(F, numba.njit(**options)(function))


def inner_sums(function: F) -> F:
    """``inner``, free to reorder sums so that they vectorise. That would spoil a careful ``(a - b) + c``."""
    return inner(function, fastmath={"contract", "reassoc", "nsz"})


@inner
def plain(number: int) -> int:
    """A constant as an ordinary integer. numba compiles a callee once more for each literal it is passed."""
    return number + 0
