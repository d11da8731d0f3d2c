"""Arrow tables of labels, kept in scratch space and read back with one type for each column."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from .._errors import InputError
from .._stores.arrays.strided import Bytes
from .._stores.spool import needing_room
from .._system import write_at


class LabelSpool:
    """Arrow tables in a scratch file, which can be read many times, also side by side."""

    def __init__(self, tables: Iterable[Any], name: str, columns: Sequence[str] = ()) -> None:
        """Store the tables.

        All must have `columns` or, if that is empty, the first one's columns.
        """
        with needing_room(name, 0):
            self._scratch = Bytes.temporary()
        self._name, self.size = name, 0
        self._sizes: list[int] = []
        self._types: dict[str, dict[Any, None]] = {column: {} for column in columns}
        self.with_nulls: set[str] = set()
        self.extend(tables)
        self.schema  # noqa: B018 (so that types that clash are refused before any work)

    def extend(self, tables: Iterable[Any]) -> None:
        vars(self).pop("schema", None)
        for table in tables:
            types = self._types = self._types or {column: {} for column in table.column_names}
            if table.column_names != list(types):
                raise InputError(
                    f"The parts of {self._name} have unlike indexes: {', '.join(types)} in one, "
                    f"and {', '.join(table.column_names)} in another. Name columns in `carry=`."
                )
            for column, cells in zip(types, table.columns, strict=True):
                types[column][cells.type] = None
                self.with_nulls |= {column} if cells.null_count else set()
            self._append(table)

    @cached_property
    def schema(self) -> Any:
        import pyarrow

        schema = pyarrow.schema({column: _common(list(of)) for column, of in self._types.items()})
        try:
            if any(len(of) > 1 for of in self._types.values()):
                for table in self._stored():  # a cast that would change a label fails now
                    table.cast(schema)
        except pyarrow.ArrowException as error:
            raise InputError(
                f"The labels of {self._name} have unlike types, and no type holds them all "
                f"({error}). Give `carry=` other columns, or work on each file alone."
            ) from error
        return schema

    def __iter__(self) -> Iterator[Any]:
        schema = self.schema
        return (it if it.schema == schema else it.cast(schema) for it in self._stored())

    def _append(self, table: Any) -> None:
        import pyarrow

        stream = pyarrow.BufferOutputStream()
        with pyarrow.ipc.new_stream(stream, table.schema) as writer:
            writer.write_table(table)
        content = stream.getvalue()
        with needing_room(self._name, self.size):
            write_at(self._scratch.stream.fileno(), content, self.size)
        self._sizes.append(len(content))
        self.size += len(content)

    def _stored(self) -> Iterator[Any]:
        import pyarrow

        start = 0
        for size in self._sizes:
            content = self._scratch.read_up_to(start, size)
            yield pyarrow.ipc.open_stream(content).read_all()
            start += size


def _common(types: list[Any]) -> Any:
    """Return one Arrow type that holds all these types.

    If Arrow finds none, try again with the categories' own types, and then fall back on text.
    """
    import pyarrow

    plain = [each.value_type if pyarrow.types.is_dictionary(each) else each for each in types]
    for attempt in (types, plain) if types else ():
        with suppress(pyarrow.ArrowException):
            schemas = [pyarrow.schema({"": each}) for each in attempt]
            return pyarrow.unify_schemas(schemas, promote_options="permissive").types[0]
    return pyarrow.string()
