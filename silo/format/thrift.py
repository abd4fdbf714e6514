"""Thrift's compact encoding, in which Parquet describes its pages and columns.

Values keep their Thrift types, so `encode` gives back the bytes that `read` took.
"""

from typing import IO, Any

Struct = dict[int, Any]
"""Values by the field numbers of parquet.thrift."""


class Short(int):
    """An i16. A plain int is an i32."""


class Long(int):
    """An i64."""


class Empty(list[Any]):
    """A list without an item to tell its type."""

    def __init__(self, kind: int) -> None:
        self.kind = kind


_TRUE, _FALSE, _SHORT, _BINARY, _LIST, _STRUCT = 1, 2, 4, 8, 9, 12
_INTEGERS: dict[int, type[int]] = {_SHORT: Short, 5: int, 6: Long}
_FIXED = {_TRUE: 1, _FALSE: 1, 3: 1, 7: 8}
_KINDS = {Short: _SHORT, int: 5, Long: 6, bytes: _BINARY, str: _BINARY, dict: _STRUCT}
_LONGEST, _DEEPEST = 1 << 26, 16


class Raw(bytes):
    """A byte, a double or a list's boolean, as it was written."""

    kind: int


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
        return _INTEGERS[kind]((number := _unsigned(file)) >> 1 ^ -(number & 1))
    if kind == _BINARY:
        return _exactly(file, _unsigned(file))
    if kind in _FIXED:
        raw = Raw(_exactly(file, _FIXED[kind]))
        raw.kind = kind
        return raw
    if kind == _LIST and depth < _DEEPEST:
        count, kind = divmod(_exactly(file, 1)[0], 16)
        count = count if count < 15 else _unsigned(file)
        return [_value(file, kind, depth + 1) for _ in range(count)] or Empty(kind)
    if kind == _STRUCT and depth < _DEEPEST:
        return read(file, depth + 1)
    raise ValueError("a Thrift value is of a kind that Parquet does not use")


def read(file: IO[bytes], depth: int = 0) -> Struct:
    """The struct at the file's position. Raises ValueError if there is none."""
    fields, number = {}, 0
    while byte := _exactly(file, 1)[0]:
        step, kind = divmod(byte, 16)
        number = number + step if step else _value(file, _SHORT, depth)
        if number in fields:
            raise ValueError("a Thrift field is repeated")
        fields[number] = kind == _TRUE if kind in (_TRUE, _FALSE) else _value(file, kind, depth)
    return fields


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _kind(value: Any) -> int:
    if isinstance(value, bool):
        return _TRUE if value else _FALSE
    if isinstance(value, Raw):
        return value.kind
    return _LIST if isinstance(value, list) else _KINDS[type(value)]


def encode(value: Any) -> bytes:
    if isinstance(value, bool):
        return b""  # It is in its field's type.
    if isinstance(value, int):
        return _varint(value << 1 ^ value >> 63)
    if isinstance(value, Raw):
        return value
    if isinstance(value, str | bytes):
        data = value.encode() if isinstance(value, str) else value
        return _varint(len(data)) + data
    if isinstance(value, list):
        kind = value.kind if isinstance(value, Empty) else _kind(value[0])
        count = _varint(len(value)) if len(value) >= 15 else b""
        return bytes([min(len(value), 15) << 4 | kind]) + count + b"".join(map(encode, value))
    fields = []
    for (at, own), last in zip(value.items(), [0, *value], strict=False):
        step = at - last if 0 < at - last <= 15 else 0
        fields += [bytes([step << 4 | _kind(own)]), b"" if step else encode(at), encode(own)]
    return b"".join(fields) + b"\0"
