"""A list of image files, and the labels that their names and folders give."""

import os
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass

from ..._privacy import shown
from ..._stores.files import File


@dataclass(frozen=True)
class ImageFiles(Sequence[File]):
    """A list of image files. There may be millions, so only their relative paths are stored."""

    folder: File  # the folder that they share; its path and name end in "/", or are empty
    names: tuple[str, ...]

    @staticmethod
    def of(paths: Sequence[str], given: File) -> "ImageFiles":
        """Return the list of the files at these paths.

        `given` is one of the files, or a folder that holds some, as the user wrote it. The names in
        messages are written in the same way.
        """
        start = os.path.commonprefix([min(paths), max(paths)]).rfind("/") + 1  # noqa: RUF071
        root, name = paths[0][:start], shown(paths[0][:start])
        if not given.remote and root:
            written = posixpath.join(given.name, posixpath.relpath(f"/{root}", f"/{given.path}"))
            name = f"{posixpath.normpath(written)}/".removeprefix("./")
        return ImageFiles(File(root, name), tuple(path[start:] for path in paths))

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, at: int) -> File:  # type: ignore[override]
        path, name = self.folder.path + self.names[at], self.folder.name + self.names[at]
        return File(path, shown(name) if "://" in name else name)

    @property
    def name(self) -> str:
        return f"{self[0].name} and {len(self) - 1:,} more" if self.names[1:] else self[0].name

    @property
    def places(self) -> tuple[tuple[str, str], ...]:
        """The `Matrix.places` of the images, in which each folder's first file stands for all.

        TIFF files are all listed, since an output can be a TIFF file and must not overwrite one.
        """
        firsts: dict[str, int] = {}
        for at, name in enumerate(self.names):
            firsts.setdefault(
                name if name.lower().endswith((".tif", ".tiff")) else name.rpartition("/")[0], at
            )
        return tuple((self[at].place, "") for at in firsts.values())

    def file_labels(self) -> list[str]:
        return list(map(shown, self.names) if self[0].remote else self.names)

    def folder_labels(self) -> list[str]:
        own = posixpath.basename(self.folder.place.rstrip("/"))
        return [posixpath.dirname(name) or own for name in self.file_labels()]
