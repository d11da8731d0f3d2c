"""The plain values in a pickle, found by reading its opcodes. Nothing is imported or called."""

import pickletools
from typing import Any

_LITERALS = {"INT", "LONG", "FLOAT", "UNICODE", "STRING", "NONE"}


def plain_value(pickle: bytes) -> Any:
    """Nested lists, tuples, text and numbers, as PyTables stores them (protocol 0); else None."""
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
