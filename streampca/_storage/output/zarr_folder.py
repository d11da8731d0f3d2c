"""A Zarr store seen as files, on a disk or in object storage."""

import json
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..._errors import InputError, StreamPCAError
from ..files import file_system, shown
from ..formats.detect import ZARR_METADATA
from .claim import new_token
from .faults import writing


def is_zarr(place: Path | str) -> bool:
    if isinstance(place, str):
        return place.partition("?")[0].rstrip("/").lower().endswith(".zarr")
    return place.suffix.lower() == ".zarr" or has_metadata(place)


def has_metadata(path: Path) -> bool:
    return any((path / name).is_file() for name in ZARR_METADATA)


@contextmanager
def storing(place: Path | str) -> Iterator[None]:
    """Like `writing`, but each kind of object storage has errors of its own."""
    try:
        with writing(place):
            yield
    except Exception as error:
        if isinstance(place, Path) or isinstance(error, StreamPCAError):
            raise
        raise StreamPCAError(f"Cannot write {shown(place)}: {shown(error)}") from None


@dataclass(frozen=True)
class Node:
    """An array or a group, in the terms of Zarr 3 whatever its format."""

    zarr_format: int
    attrs: dict[str, Any]
    shape: tuple[int, ...] | None  # None for a group
    dims: tuple[str, ...] = ()


@dataclass(frozen=True)
class Folder:
    """It pickles as its place alone: each process finds its own credentials."""

    place: Path | str

    @property
    def fs(self) -> Any:
        return self._opened()[0]

    def _opened(self) -> tuple[Any, str]:
        if isinstance(self.place, str):
            return file_system(self.place)
        return file_system("file://")[0], str(self.place)  # a path may hold "::"

    def path(self, key: str = "") -> str:
        return posixpath.join(self._opened()[1], key).rstrip("/")

    def __truediv__(self, key: str) -> "Folder":
        if isinstance(self.place, Path):
            return Folder(self.place / key)
        return Folder(f"{self.place}/{key}".rstrip("/"))

    def files(self) -> dict[str, int]:
        """The size of every file below, by key."""
        root = self.path() + "/"
        found = self.fs.find(self.path(), detail=True).items()
        return {at.removeprefix(root): info["size"] for at, info in found if at.startswith(root)}

    def members(self) -> list[str]:
        with suppress(FileNotFoundError, NotADirectoryError):
            return [posixpath.basename(at.rstrip("/")) for at in self.fs.ls(self.path(), False)]
        return []

    def read(self, key: str, most: int | None = None) -> bytes | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            return self.fs.cat_file(self.path(key), end=most)
        return None

    def write(self, key: str, content: bytes) -> None:
        """The file is replaced in one step, so a kill cannot leave half of it."""
        if isinstance(self.place, str):
            self.fs.pipe_file(self.path(key), content)
            return
        path = self.place / key
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f"{new_token()}.partial")
        draft.write_bytes(content)
        draft.replace(path)

    def remove(self) -> None:
        """Delete the objects below a URL, metadata first so that no part passes for the whole."""
        keys = list(self.files())
        first = [key for key in keys if key in ZARR_METADATA]
        for batch in (first, [key for key in keys if key not in ZARR_METADATA]):
            if batch:
                self.fs.rm([self.path(key) for key in batch])

    def document(self, key: str) -> Any:
        content = self.read(key)
        return None if content is None else json.loads(content)

    def node(self) -> Node | None:
        try:
            if (meta := self.document("zarr.json")) is not None:
                shape = tuple(meta["shape"]) if meta["node_type"] == "array" else None
                dims = tuple(meta.get("dimension_names") or ())
                return Node(3, dict(meta.get("attributes") or {}), shape, dims)
            array = self.document(".zarray")
            if array is None and self.document(".zgroup") is None:
                return None
            attrs = dict(self.document(".zattrs") or {})
            shape = None if array is None else tuple(array["shape"])
            return Node(2, attrs, shape, tuple(attrs.get("_ARRAY_DIMENSIONS", ())))
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(f"{shown(self.place)} has damaged Zarr metadata.") from error

    def open_array(self) -> Any:
        """For reading."""
        import zarr

        return zarr.open_array(self.place, mode="r")
