"""Thrift's compact encoding, in which Parquet describes its pages and columns."""

from typing import IO, Any

Struct = dict[int, Any]
"""Values by the field numbers of parquet.thrift."""

_TRUE, _FALSE, _BYTE, _INTEGERS, _BINARY, _LIST, _STRUCT = 1, 2, 3, (4, 5, 6), 8, 9, 12
_FIXED = {_TRUE: 1, _FALSE: 1, _BYTE: 1, 7: 8}
_LONGEST, _DEEPEST = 1 << 26, 16


def _exactly(file: IO[bytes], size: int) -> bytes:
    if size > _LONGEST or len(data := file.read(size)) < size:
        raise ValueError("a Thrift value is cut short")
    return data


def _unsigned(file: IO[bytes]) -> int:
    number = 0
    for shift in range(0, 70, 7):
        number |= ((byte := _exactly(file, 1)[0]) & 127) << shift
        if byte < 128:
            return number
    raise ValueError("a Thrift number is too long")


def _value(file: IO[bytes], kind: int, depth: int) -> Any:
    if kind in _INTEGERS:
        return (number := _unsigned(file)) >> 1 ^ -(number & 1)
    if kind == _BINARY or kind in _FIXED:
        return _exactly(file, _FIXED.get(kind) or _unsigned(file))
    if kind == _LIST and depth < _DEEPEST:
        count, kind = divmod(_exactly(file, 1)[0], 16)
        return [
            _value(file, kind, depth + 1) for _ in range(count if count < 15 else _unsigned(file))
        ]
    if kind == _STRUCT and depth < _DEEPEST:
        return read(file, depth + 1)
    raise ValueError("a Thrift value is of a kind that Parquet does not use")


def read(file: IO[bytes], depth: int = 0) -> Struct:
    """The struct at the file's position. Raises ValueError if there is none."""
    fields, number = {}, 0
    while byte := _exactly(file, 1)[0]:
        step, kind = divmod(byte, 16)
        number = number + step if step else _value(file, _INTEGERS[0], depth)
        fields[number] = kind == _TRUE if kind in (_TRUE, _FALSE) else _value(file, kind, depth)
    return fields


class Long(int):
    """A number to write as an i64. Others are written as i32."""


_KINDS = {int: 5, Long: 6, str: _BINARY, list: _LIST, dict: _STRUCT}


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def encode(value: Any) -> bytes:
    """A struct of text, numbers from 0, structs and lists of 1 to 14, with fields 1 to 15."""
    if isinstance(value, int):
        return _varint(value << 1)
    if isinstance(value, str):
        return _varint(len(value.encode())) + value.encode()
    if isinstance(value, list):
        return bytes([len(value) << 4 | _KINDS[type(value[0])]]) + b"".join(map(encode, value))
    steps = zip(value.items(), [0, *value], strict=False)
    fields = (
        bytes([at - last << 4 | _KINDS[type(own)]]) + encode(own) for (at, own), last in steps
    )
    return b"".join(fields) + b"\0"
