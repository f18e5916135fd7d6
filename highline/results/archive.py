"""The `.npz` format of saved results.

The entry `format_version` holds an integer, and `contents` a JSON tree. In the tree,
`{"class": name, "fields": {...}}` is a built-in object, `{"array": entry}` points to another entry
of the archive, and `{"dict": {...}}` and lists hold the rest. The names of classes and fields are
therefore part of the format: to change one, see `migrations`. Since release 3, the entry
`checksums` holds a JSON object with a checksum of each entry, which shows an edited file.
"""

import dataclasses
import json
import os
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np

from highline.base import limits
from highline.base.arrays import Array
from highline.base.frozen import BUILT_IN, Frozen, UserCode, all_built_in, brief
from highline.results.migrations import MIGRATIONS, RENAMED

FORMAT_VERSION = 1


def write(stream: BinaryIO, value: Frozen) -> None:
    arrays: dict[str, Any] = {}
    arrays["contents"] = np.array(json.dumps(_encode(value, "", arrays)))
    checksums = json.dumps({key: _checksum(array) for key, array in arrays.items()})
    np.savez(stream, format_version=FORMAT_VERSION, checksums=checksums, **arrays)


def read(path: str | os.PathLike[str]) -> object:
    name = os.fspath(path)
    with open(name, "rb") as stream:
        try:
            archive: Any = np.lib.npyio.NpzFile(stream, allow_pickle=False)
        except Exception:  # Damage raises exceptions of a dozen types.
            raise ValueError(
                f"{name} is not a .npz archive, or is truncated; only a .npz written by .save() "
                "can be loaded"
            ) from None
        # NumPy writes no other compression, and zipfile would unpack those without bound.
        parts = archive.zip.infolist()
        plain = all(part.compress_type <= zipfile.ZIP_DEFLATED for part in parts)
        if not (plain and {"format_version", "contents"} <= archive.keys()):
            raise ValueError(f"{name} is a .npz archive, but not a result saved by highline")
        limits.require_memory(sum(part.file_size for part in parts), f"loading {name}")
        try:
            if (version := int(archive["format_version"].item())) <= FORMAT_VERSION:
                entries = _verified(dict(archive))
                return _decode(json.loads(entries["contents"].item()), entries)
        except Exception as error:
            raise ValueError(f"{name} is damaged: {error}") from None
    raise ValueError(
        f"{name} has format version {version}, but this highline reads up to version "
        f"{FORMAT_VERSION}; upgrade highline"
    )


def _verified(entries: dict[str, Array]) -> dict[str, Array]:
    checksums = json.loads(entries["checksums"].item()) if "checksums" in entries else {}
    for key, checksum in checksums.items():
        if key not in entries or _checksum(entries[key]) != checksum:
            raise ValueError(f"the entry {key!r} was changed or removed after it was saved")
    return entries


def _checksum(array: Array) -> int:
    layout = f"{array.dtype.str} {array.shape}".encode()
    return zlib.crc32(np.ascontiguousarray(array).data, zlib.crc32(layout))


def _encode(value: Any, key: str, arrays: dict[str, Array]) -> Any:
    if isinstance(value, np.ndarray):
        arrays[key] = value
        return {"array": key}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, bool | int | float | str | None):
        return value
    if isinstance(value, tuple | list):
        return [_encode(item, f"{key}.{i}", arrays) for i, item in enumerate(value)]
    if isinstance(value, Mapping):
        # Numbered entries, because a user's names need not be valid in a zip file.
        items = enumerate(value.items())
        return {"dict": {name: _encode(v, f"{key}.{i}", arrays) for i, (name, v) in items}}
    if not isinstance(value, Frozen) or BUILT_IN.get(value._saved_name()) is not type(value):
        value = UserCode(brief(value))
    fields = {
        name: _encode(item, f"{key}.{name}".lstrip("."), arrays)
        for name, item in value._fields().items()
    }
    return {"class": value._saved_name(), "fields": fields}


def _decode(tree: Any, entries: dict[str, Array]) -> Any:
    if isinstance(tree, list):
        return tuple(_decode(item, entries) for item in tree)
    if not isinstance(tree, dict):
        return tree
    if "array" in tree:
        return entries[tree["array"]]
    if "dict" in tree:
        return {name: _decode(item, entries) for name, item in tree["dict"].items()}
    name = RENAMED.get(tree["class"], tree["class"])
    if name not in all_built_in():
        raise ValueError(f"it holds a {name}, which this version does not know")
    fields = {key: _decode(item, entries) for key, item in tree["fields"].items()}
    return _rebuilt(BUILT_IN[name], MIGRATIONS[name](fields) if name in MIGRATIONS else fields)


def _rebuilt(cls: type[Frozen], fields: dict[str, Any]) -> Frozen:
    """The object, built without its checks, which would call the user's code that a file lacks."""
    if unknown := fields.keys() - cls.__dataclass_fields__.keys():
        raise ValueError(
            f"its {cls.__name__} has a {min(unknown)}, which this version does not know"
        )
    value = object.__new__(cls)
    for field in dataclasses.fields(cls):
        if field.name in fields:
            value._set(**{field.name: fields[field.name]})
        elif field.default_factory is not dataclasses.MISSING:
            value._set(**{field.name: field.default_factory()})
        elif field.default is dataclasses.MISSING:
            raise ValueError(f"its {cls.__name__} has no {field.name}")
    return value
