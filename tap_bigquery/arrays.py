"""Arrow plumbing shared by the sources and the outputs."""

import math
import operator
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

Indices = npt.NDArray[np.int32]
Mask = npt.NDArray[np.bool_]


def offsets(array: pa.Array) -> Indices:
    """Where each value of a string, binary or list array starts, and where the last one ends."""
    if not len(array):
        return np.zeros(1, np.int32)
    if pa.types.is_list(array.type):  # whose `buffers()` would wrap those of every descendant
        return numbers(array.offsets, np.int32)
    return np.frombuffer(array.buffers()[1], np.int32, len(array) + 1, array.offset * 4)


def contents(array: pa.Array) -> pa.Buffer:
    """The values of a string or binary array, end to end, without a copy."""
    edges = offsets(array)
    return array.buffers()[2][edges[0] : edges[-1]] if edges[-1] > edges[0] else pa.py_buffer(b"")


def strings(edges: Indices, data: object) -> pa.StringArray:
    buffers = [None, pa.py_buffer(np.ascontiguousarray(edges, np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(edges) - 1, buffers)


def without_nulls(array: pa.StringArray) -> pa.StringArray:
    """Each null becomes whatever text lies under it."""
    return pa.Array.from_buffers(array.type, len(array), [None, *array.buffers()[1:]], offset=array.offset)


def take(array: pa.Array, picks: npt.NDArray[np.integer]) -> pa.Array:
    """Trusts that `picks` are in range."""
    return pc.take(array, from_numbers(picks, pa.from_numpy_dtype(picks.dtype)), boundscheck=False)


def numbers(array: pa.Array, dtype: npt.DTypeLike) -> npt.NDArray[Any]:
    """A fixed-width array's memory, without a copy. What lies under a null is arbitrary."""
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * array.type.byte_width)


def from_numbers(values: npt.NDArray[Any], data_type: pa.DataType) -> pa.Array:
    return pa.Array.from_buffers(data_type, len(values), [None, pa.py_buffer(values)])


def bits(array: pa.Array, buffer: int) -> Mask:
    """Buffer 0 says which values are not null, if any is. Buffer 1 holds a boolean array's values."""
    skipped, start = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer], np.uint8, offset=skipped)
    return np.unpackbits(packed, count=start + len(array), bitorder="little")[start:].view(np.bool_)


def nulls_of(array: pa.Array) -> pa.BooleanArray | None:
    return array.is_null() if array.null_count else None


def with_nulls_of(original: pa.Array, texts: pa.StringArray) -> pa.StringArray:
    """`texts` must not be a slice."""
    if not original.null_count:
        return texts
    validity = pa.py_buffer(np.packbits(bits(original, 0), bitorder="little"))
    return pa.Array.from_buffers(texts.type, len(texts), [validity, *texts.buffers()[1:]])


def items(array: pa.Array) -> pa.Array:
    """The items of all the lists, end to end."""
    if array.null_count or not pa.types.is_list(array.type):
        return array.flatten()
    edges = offsets(array)
    return array.values.slice(edges[0], edges[-1] - edges[0])


def list_like(array: pa.Array, new_items: pa.Array, *, keep_nulls: bool = True) -> pa.ListArray:
    """`array` with `new_items` in place of its own."""
    edges = np.zeros(len(array) + 1, np.int32)
    np.cumsum(array.value_lengths().fill_null(0).to_numpy(), out=edges[1:])
    return pa.ListArray.from_arrays(edges, new_items, mask=nulls_of(array) if keep_nulls else None)


def struct_like(array: pa.Array, children: Sequence[pa.Array], names: Iterable[str]) -> pa.StructArray:
    return pa.StructArray.from_arrays(children, list(names), mask=nulls_of(array))


def with_columns(batch: pa.RecordBatch, columns: Mapping[str, Any]) -> pa.RecordBatch:
    """How the tap's own `_sdc_` columns join a batch. Each is an array, or one value for every row."""
    for name, values in columns.items():
        column = values if isinstance(values, pa.Array) else pa.repeat(values, batch.num_rows)
        batch = batch.append_column(name, column)
    return batch


def map_leaves(array: pa.Array, change: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Apply `change` to the scalar arrays at every depth. What it returns untouched is not rebuilt."""
    data_type = array.type
    if pa.types.is_list(data_type):
        changed = map_leaves(inner := items(array), change)
        return array if changed is inner else list_like(array, changed)
    if pa.types.is_struct(data_type) and data_type.num_fields:
        children = array.flatten()
        results = [map_leaves(child, change) for child in children]
        return (
            array
            if all(map(operator.is_, results, children))
            else struct_like(array, results, data_type.names)
        )
    return change(array)


def leaves(fields: Iterable[pa.Field]) -> Generator[pa.Field]:
    for field in fields:
        if children := subfields(field):
            yield from leaves(children)
        else:
            yield field


def item_type(field: pa.Field) -> pa.DataType:
    """The type of the field's values, looking through lists."""
    data_type = field.type
    while pa.types.is_list(data_type):
        data_type = data_type.value_type
    return data_type


def subfields(field: pa.Field) -> list[pa.Field]:
    """The fields of a struct or of a list of structs; none for anything else."""
    data_type = item_type(field)
    return list(data_type) if pa.types.is_struct(data_type) else []


def with_subfields(field: pa.Field, children: Sequence[pa.Field]) -> pa.Field:
    if pa.types.is_list(field.type):
        return field.with_type(pa.list_(with_subfields(field.type.value_field, children)))
    return field.with_type(pa.struct(children))


# Large enough to hide Python's cost per column, small enough for the CPU's cache and flat memory.
BATCH_ROWS = 20_000
BATCH_BYTES = 6 << 20
_USUAL_COLUMNS, _MOST_BYTES = 12, 28 << 20


def rebatch(batches: Iterable[pa.RecordBatch]) -> Generator[pa.RecordBatch]:
    """Merge small batches and cut large ones. Rows that arrived before a failure are passed on first."""
    held: list[pa.RecordBatch] = []
    filled = 0.0
    name_bytes, budget = None, 0
    try:
        for batch in batches:
            if name_bytes is None:
                name_bytes = _name_counter(list(batch.schema))
                width = max(1, len(list(leaves(batch.schema)))) / _USUAL_COLUMNS
                budget = min(int(BATCH_BYTES * math.cbrt(width)), _MOST_BYTES)
            rows = batch.num_rows
            share = max(
                rows / BATCH_ROWS, (batch.get_total_buffer_size() + name_bytes(batch.column, rows)) / budget
            )
            if held and filled + share > 1:
                yield _merge(held)
                filled = 0
            if share > 1:
                step = max(1, int(rows / share + 0.5))
                yield from (batch.slice(start, step) for start in range(0, rows, step))
            elif rows:
                held.append(batch)
                filled += share
    except Exception:
        if held:
            yield _merge(held)
        raise
    if held:
        yield _merge(held)


def _name_counter(fields: list[pa.Field]) -> Callable[[Callable[[int], pa.Array], int], int]:
    """JSON repeats each name for each value, which outweighs the data of a sparse or nested table."""
    per_row = sum(len(field.name) + 4 for field in fields)
    nested = {
        index: _name_counter(subfields(field)) for index, field in enumerate(fields) if subfields(field)
    }

    def count(child: Callable[[int], pa.Array], rows: int) -> int:
        total = per_row * rows
        for index, count_inside in nested.items():
            array = child(index)
            while pa.types.is_list(array.type):
                array = items(array)
            total += count_inside(array.field, len(array) - array.null_count)
        return total

    return count


def _merge(held: list[pa.RecordBatch]) -> pa.RecordBatch:
    merged = held[0] if len(held) == 1 else pa.concat_batches(held)
    held.clear()
    return merged
