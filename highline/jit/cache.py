"""Compiled code on disk: what a wheel brought, and what was compiled here since.

Both are numba's own format, and this uses its internals.
"""

import contextlib
import functools
import gzip
import pickle
import sys
import types
import zlib
from typing import Any

import numba
from numba.core import caching
from numba.core.runtime import rtsys

from highline.base.progress import is_watched
from highline.jit import prebuilt


class Caches(caching.NullCache):  # type: ignore[misc]
    """A damaged or stale file is a miss. So is any failure, such as a full disk or a new numba."""

    def __init__(self, function: types.FunctionType, is_tested: bool) -> None:
        self._is_tested, self._caches = is_tested, dict[type, Any]()
        for kind in (_ShippedCache, _Cache) if prebuilt.STORE.is_dir() else (_Cache,):
            with contextlib.suppress(Exception):  # It may have no source, or no writable folder.
                self._caches[kind] = kind(function)

    def load_overload(self, signature: Any, target: Any) -> Any:
        for cache in self._caches.values():
            with contextlib.suppress(Exception):  # A stale file may name a module that has gone.
                rtsys.initialize(target)
                # The public method first imports all that numba can compile, which doubles a start.
                load = cache._load_overload if self._is_tested else cache.load_overload
                if (found := load(signature, target)) is not None:
                    return found
        _announce_compilation()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(Exception):
            self._caches[_Cache].save_overload(signature, result)


class _CacheFiles(caching.IndexDataCacheFile):  # type: ignore[misc]
    """One file for each signature, which holds its own key. There is no index to go stale.

    gzip adds a checksum, without which damaged machine code would be run.
    """

    def save(self, key: Any, code: Any) -> None:
        content = self._dump((self._version, self._source_stamp, key, code))
        with self._open_for_write(self._path(key)) as stream:
            stream.write(gzip.compress(content, compresslevel=0))

    def load(self, key: Any) -> Any:
        with open(self._path(key), "rb") as stream:
            *saved_for, code = pickle.loads(gzip.decompress(stream.read()))
        return code if saved_for == [self._version, self._source_stamp, key] else None

    def _path(self, key: Any) -> Any:
        return self._data_path(self._data_name(zlib.crc32(repr((self._version, key)).encode())))


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    """Its keys hold the versions of Python and numba, the system and the processor."""

    _cache_file: Any

    def __init__(self, function: types.FunctionType) -> None:
        super().__init__(function)
        stamp = self._cache_file._source_stamp  # This fails if numba keeps its files elsewhere.
        self._cache_file = _CacheFiles(self.cache_path, self._impl.filename_base, stamp)


class _ShippedLocator(caching.InTreeCacheLocator):  # type: ignore[misc]
    def get_cache_path(self) -> str:
        return str(prebuilt.folder())

    def ensure_cache_path(self) -> None:
        """It is only read, so it need not be writable."""


class _ShippedCache(_Cache):
    """The cache that was filled when the wheel was built, perhaps on another processor."""

    class _impl_class(caching.CompileResultCacheImpl):  # type: ignore[misc]
        _locator_classes = (_ShippedLocator,)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        signature, (system, cpu, features), code = super()._index_key(signature, codegen)
        # A user who names a processor gets code for that one.
        if numba.config.CPU_NAME is None and prebuilt.runs_portable_code(features):
            cpu, features = prebuilt.PORTABLE_CPU, prebuilt.PORTABLE_FEATURES
        return signature, (system, cpu, features), code


@functools.cache
def _announce_compilation() -> None:
    if is_watched():
        message = "highline: compiling for this machine, which takes some seconds and is done once"
        print(message, file=sys.stderr, flush=True)
