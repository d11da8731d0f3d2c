"""A folder that is one table, as Hugging Face datasets and Spark save them."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..._axes import Axes
from ..._errors import InputError
from ..._protocols import Matrix
from ..._source.join import common_attrs
from ..._source.part import Part
from ..._source.reader import listed
from ..._source.reading import Reading
from ..._source.shards import in_shard_order
from ..._source.source import Source
from ..._source.views.joined import stacked
from ..._stores.detect import Probe, is_shown, open_file
from ..._stores.files import File, suffixes
from ..._stores.unknown_formats import logged_table
from ..._text import counted
from .arrow import ArrowTable
from .choice import ChosenColumns


class Shards(ArrowTable):
    """A table made of the rows of several files in turn. Only one file is open at a time."""

    def __init__(self, folder: File, files: list[File]) -> None:
        self.files, self.places = tuple(files), tuple((file.place, "") for file in files)
        self._with_nulls: set[int] = set()
        schema, count = None, 0
        for shard in self._shards():
            schema = shard.schema if schema is None else schema
            if not shard.schema.equals(schema):
                raise InputError(
                    f"{shard.name} has other columns or types than {files[0].name}. To join them "
                    f"anyway, give {folder.name.rstrip('/')}/**/*{suffixes(files[0])[0]}."
                )
            self._with_nulls.update(filter(shard.may_have_nulls, shard.whole_fields))
            self.format, count = (
                f"{shard.format} in {counted(len(files), 'file')}",
                count + shard.count,
            )
        super().__init__(folder.name, schema, count)

    def rows(self, reading: Reading) -> tuple[Matrix, ChosenColumns]:
        matrix, chosen = super().rows(reading)
        return matrix, replace(chosen, warnings=logged_table(self.files) + chosen.warnings)

    def dense(self, chosen: ChosenColumns) -> Matrix:
        parts = [_source(shard, chosen) for shard in self._shards()]
        if in_shard_order(parts, named=False) != parts:
            raise InputError(
                f"The names of the files in {self.name} are not in the order of their shards. Give "
                f"{self.name.rstrip('/')}/**/*.parquet, which puts them in order."
            )
        self.attrs = common_attrs([part.attrs for part in parts])
        whole = stacked([part.matrix for part in parts])
        whole.name = self.name
        return whole

    def pieces(self, field: int, rows: int) -> Iterator[Any]:
        for shard in self._shards():
            yield from shard.pieces(field, rows)

    def may_have_nulls(self, field: int) -> bool:
        return field in self._with_nulls

    def _shards(self) -> Iterator[ArrowTable]:
        for file in self.files:
            with open_file(file) as shard:
                if not isinstance(shard, ArrowTable):
                    raise InputError(f"{file.name} is {shard.format}, not Parquet or Arrow.")
                yield shard


def _source(shard: ArrowTable, chosen: ChosenColumns) -> Source:
    """Return one file's values with its attributes, which may mark it as a shard of a result."""
    matrix = shard.dense(chosen)
    return Source.of(matrix, Part(matrix.name, Axes(matrix.shape), is_table=True), shard.attrs)


def parquet_folder(probe: Probe) -> Shards:
    return Shards(
        probe.file, [probe.file.inside(name) for name in probe.file.names() if is_shown(name)]
    )


def saved_dataset(probe: Probe) -> Shards:
    """Open a folder that Hugging Face's `save_to_disk` wrote.

    Only the shards that state.json lists are read. Other files beside them are caches.
    """
    split = ""
    if probe.file.inside("dataset_dict.json").is_file():
        splits = _json(probe.file.inside("dataset_dict.json"))["splits"]
        if len(splits) != 1:
            raise InputError(
                f"{probe.file.name} holds the splits {listed(splits)}. Give the folder of one, "
                f"such as {probe.file.inside(splits[0]).name}, or a list of them."
            )
        split = f"{splits[0]}/"
    shards = _json(probe.file.inside(f"{split}state.json"))["_data_files"]
    if not shards:
        raise InputError(f"{probe.file.name} is a data set that has no samples.")
    return Shards(probe.file, [probe.file.inside(split + shard["filename"]) for shard in shards])


def _json(file: File) -> Any:
    with file.open() as stream:
        return json.load(stream)
