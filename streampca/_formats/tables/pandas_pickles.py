"""Reads what pandas has pickled in an HDF5 file from the opcodes alone, so that nothing runs."""

import pickletools
import re
from contextlib import suppress
from typing import Any

import h5py

_DECIMAL = re.compile(r"-?\d+\.\d+(e[-+]\d+)?")
_LITERALS = {"INT", "LONG", "FLOAT", "UNICODE", "STRING", "NONE"}


def pickled_decimals(dataset: h5py.Dataset) -> int:
    """Count the floats, and the texts that spell one, in a pickled block."""
    if dataset.dtype.kind != "O" or dataset.shape != (1,):
        return 0
    count = 0
    with suppress(ValueError):
        for _, argument, _ in pickletools.genops(bytes(dataset[0])):
            count += isinstance(argument, float | str) and bool(_DECIMAL.fullmatch(str(argument)))
    return count


def plain_value(pickle: bytes) -> Any:
    """Return the value of a pickle that holds only lists, tuples, text and numbers, or else None.

    It must be of protocol 0, as PyTables writes. Only its opcodes are read. Nothing is imported or
    called.
    """
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}
    try:
        for opcode, argument, _ in pickletools.genops(pickle):
            match opcode.name:
                case name if name in _LITERALS:
                    stack.append(argument)
                case "MARK":
                    marks.append(len(stack))
                case "LIST" | "TUPLE":
                    mark = marks.pop()
                    stack[mark:] = [stack[mark:] if opcode.name == "LIST" else tuple(stack[mark:])]
                case "APPEND":
                    item = stack.pop()
                    stack[-1].append(item)
                case "PUT":
                    memo[argument] = stack[-1]
                case "GET":
                    stack.append(memo[argument])
                case "STOP":
                    return stack.pop()
                case _:
                    break
    except (ValueError, LookupError, AttributeError):
        pass
    return None
