"""Reads and writes a Zarr store as plain files, on a disk or in object storage."""

import json
import os
import posixpath
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from .. import _system
from .._errors import InputError
from .._format_table import ZARR_METADATA
from .._privacy import shown
from .._stores.files import file_system
from .conventions import Outline
from .paths import is_vacant, suffix_of
from .stage import new_token

_COPIES_AT_ONCE, _REMOVALS_AT_ONCE = 64, 32


def is_zarr(place: Path | str) -> bool:
    """Return whether a name ends in ".zarr", or is that of a local Zarr store."""
    return suffix_of(place) == ".zarr" or (isinstance(place, Path) and has_metadata(place))


def has_metadata(path: Path) -> bool:
    """Return whether a local folder is a Zarr array or group."""
    # Path.is_file would raise for a name that is too long, or for want of permission.
    return any(os.path.isfile(path / name) for name in ZARR_METADATA)  # noqa: PTH113


@dataclass(frozen=True)
class ZarrMetadata:
    """The description of an array or a group, in the same form for Zarr 2 and Zarr 3."""

    zarr_format: int
    attrs: dict[str, Any]
    shape: tuple[int, ...] | None  # None for a group
    dims: tuple[str, ...] = ()


@dataclass(frozen=True)
class Folder:
    """A local folder or a URL.

    Only the place is pickled, so each process finds its own credentials.
    """

    place: Path | str

    @property
    def fs(self) -> Any:
        return self._opened()[0]

    def _opened(self) -> tuple[Any, str]:
        if isinstance(self.place, str):
            return file_system(self.place)
        return file_system("file://")[0], self.place.as_posix()  # a path may hold "::"

    def path(self, key: str = "") -> str:
        return posixpath.join(self._opened()[1], key).rstrip("/")

    def __truediv__(self, key: str) -> "Folder":
        if isinstance(self.place, Path):
            if fault := _system.name_fault(f"./{key}"):
                raise InputError(f"A Zarr store on this disk cannot hold {key!r}: {fault}.")
            return Folder(self.place / key)
        return Folder(f"{self.place}/{key}".rstrip("/"))

    def files(self) -> dict[str, int]:
        """Return the size of every file below, by key, without S3's folder markers ("name/")."""
        root = self.path() + "/"
        return {
            at.removeprefix(root): info["size"]
            for at, info in self.fs.find(self.path(), detail=True).items()
            if at.startswith(root) and not at.endswith("/")
        }

    def members(self) -> list[str]:
        with suppress(FileNotFoundError, NotADirectoryError):
            listed = self.fs.ls(self.path(), False)
            marker = self.path() + "/"
            return [posixpath.basename(at.rstrip("/")) for at in listed if at != marker]
        return []

    def is_vacant(self) -> bool:
        """Return whether the folder is absent or empty."""
        if isinstance(self.place, Path):
            return is_vacant(self.place)
        return all(at.endswith("/") for at in self.fs.find(self.path()))

    def read(self, key: str, most: int | None = None) -> bytes | None:
        """Return at most `most` bytes of a file, or None if it does not exist."""
        with suppress(FileNotFoundError, NotADirectoryError):
            return self.fs.cat_file(self.path(key), end=most)
        return None

    def write(self, key: str, content: bytes) -> None:
        """Write a file in one step, so that a kill cannot leave half of it."""
        if isinstance(self.place, str):
            self.fs.pipe_file(self.path(key), content)
            return
        path = self.place / key
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary = path.with_name(f"{new_token()}.partial")
        temporary.write_bytes(content)
        _system.replace(temporary, path)

    def write_all(self, files: Mapping[str, bytes]) -> None:
        """Write several files. Metadata comes last, so that an unfinished array does not open."""
        for key in sorted(files, key=ZARR_METADATA.__contains__):
            self.write(key, files[key])

    def copy_to(self, target: "Folder") -> None:
        """Have the server copy the objects below a URL. The metadata comes last."""
        for keys in _metadata_and_rest(self.files())[::-1]:
            for at in range(0, len(keys), _COPIES_AT_ONCE):
                batch = keys[at : at + _COPIES_AT_ONCE]
                # Given two lists, fsspec reads no path as a glob.
                self.fs.copy(list(map(self.path, batch)), list(map(target.path, batch)))

    def remove(self, keys: Collection[str] | None = None) -> None:
        """Delete the objects below a URL, or some of them. The metadata goes first."""
        present = [key for key in self.files() if keys is None or key in keys]
        # fsspec's `rm` takes many paths, but reads each as a glob.
        with ThreadPoolExecutor(_REMOVALS_AT_ONCE) as threads:
            for batch in _metadata_and_rest(present):
                list(threads.map(self.fs.rm_file, map(self.path, batch)))

    def document(self, key: str) -> Any:
        """Return a parsed JSON file, or None if it does not exist."""
        content = self.read(key)
        return None if content is None else json.loads(content)

    def metadata(self) -> ZarrMetadata | None:
        """Return the metadata of this array or group, or None if the folder is neither."""
        try:
            if (meta := self.document("zarr.json")) is not None:
                shape = tuple(meta["shape"]) if meta["node_type"] == "array" else None
                dims = tuple(meta.get("dimension_names") or ())
                return ZarrMetadata(3, dict(meta.get("attributes") or {}), shape, dims)
            array = self.document(".zarray")
            if array is None and self.document(".zgroup") is None:
                return None
            attrs = dict(self.document(".zattrs") or {})
            shape = None if array is None else tuple(array["shape"])
            return ZarrMetadata(2, attrs, shape, tuple(attrs.get("_ARRAY_DIMENSIONS", ())))
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(f"{shown(self.place)} has damaged Zarr metadata.") from error

    def outline(self) -> Outline:
        """Return the outline of a store. It caches what it reads, so it misses later changes."""
        node = cache(lambda name: (self / name).metadata())
        return Outline(
            shown(self.place),
            attrs=lambda name: getattr(node(name), "attrs", {}),
            shape=lambda name: getattr(node(name), "shape", None),
            members=cache(
                lambda name: [] if getattr(node(name), "shape", None) else (self / name).members()
            ),
        )

    def open_array(self) -> Any:
        """Open this folder as a read-only Zarr array."""
        import zarr

        return zarr.open_array(self.place, mode="r")


def _metadata_and_rest(keys: Collection[str]) -> tuple[list[str], list[str]]:
    """Split keys into metadata and the rest. An array does not open without its metadata."""
    metadata = {key for key in keys if posixpath.basename(key) in ZARR_METADATA}
    return sorted(metadata), [key for key in keys if key not in metadata]
