"""A Parquet file's rows as the data frame that wrote them had them, in types that can be stored."""

from typing import Any

from silo.files.columns import PANDAS_INDEX, Columns


def is_leftover(field: Any, columns: Columns) -> bool:
    """Filtering leaves an unnamed index of positions. As ids, they would replace documents."""
    unnamed = field.name.startswith(PANDAS_INDEX) and field.name != columns.id
    return unnamed and "string" not in str(field.type)


def _counted_index(source: Any) -> tuple[str, range] | None:
    """pandas keeps an index of evenly spaced integers in the metadata alone, even one of ids."""
    schema = source.schema_arrow
    try:
        [index] = schema.pandas_metadata["index_columns"]
        name, values = index["name"], range(index["start"], index["stop"], index["step"])
        # Other tools pass the metadata on, whatever they do to the rows.
        fits = len(values) == source.metadata.num_rows
    except (KeyError, OverflowError, TypeError, ValueError):
        return None
    return (name, values) if fits and isinstance(name, str) and name not in schema.names else None


def _storable(column: Any) -> Any:
    import pyarrow as pa

    kind = column.type
    if pa.types.is_timestamp(kind) and kind.unit == "ns":
        return column.cast(pa.timestamp("us", kind.tz), safe=False)
    if pa.types.is_decimal(kind):
        # By way of text, which gives the nearest float.
        return column.cast(pa.string()).cast(pa.float64()) if kind.scale else column.cast("int64")
    if pa.types.is_time(kind):
        return column.cast(pa.string())
    if kind == pa.uuid():
        return pa.array([each and str(each) for each in column.to_pylist()], pa.string())
    return column


class Frame:
    def __init__(self, source: Any) -> None:
        import pyarrow as pa

        self._index, self.schema = _counted_index(source), source.schema_arrow
        if self._index:
            self.schema = self.schema.append(pa.field(self._index[0], pa.int64()))

    def restored(self, rows: Any, first: int) -> Any:
        """A record batch that starts at row `first` of the file."""
        import pyarrow as pa

        for at, (name, column) in enumerate(zip(rows.schema.names, rows.columns, strict=True)):
            if (stored := _storable(column)) is not column:
                rows = rows.set_column(at, name, stored)
        if self._index:
            name, values = self._index
            rows = rows.append_column(name, pa.array(values[first : first + len(rows)], pa.int64()))
        return rows
