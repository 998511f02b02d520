"""Binds the table's columns to one file's, by name or field id, at every depth."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, groupby
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.errors import UnsupportedTableError
from dv_spark.execution.file_columns import OF_THE_FILE
from dv_spark.execution.parquet.conversions import (
    Conversion,
    conversion,
    int96_conversion,
    unscaled_conversion,
)
from dv_spark.execution.parquet.restated_schema import MAP_ENTRY
from dv_spark.execution.parquet.source import ParquetSource
from dv_spark.model.column_kinds import Kind
from dv_spark.model.files import FileEntry
from dv_spark.model.schema import Column, Derived, Matching, Reference
from dv_spark.planning.calendar_rules import Calendar
from dv_spark.planning.spec import ScanSpec

# Gives one column from its decoded parent, a batch or a struct array, and that parent's length.
Getter = Callable[[pa.RecordBatch | pa.StructArray | None, int], pa.Array]


@dataclass(frozen=True)
class Stored:
    """A field of the file. `leaf` numbers the first Parquet column below it."""

    name: str
    field_id: int | None
    type: pa.DataType
    children: tuple["Stored", ...]
    leaf: int

    @property
    def is_map(self) -> bool:
        return bool(pa.types.is_list(self.type) and self.type.value_field.name == MAP_ENTRY)


def _stored(field: pa.Field, leaves: Iterator[int]) -> Stored:
    kind = field.type
    children = tuple(_stored(kind.field(index), leaves) for index in range(kind.num_fields))
    field_id = int((field.metadata or {}).get(b"PARQUET:field_id", -1))
    leaf = children[0].leaf if children else next(leaves)
    return Stored(field.name, None if field_id < 0 else field_id, kind, children, leaf)


_last_schema: tuple[pa.Schema, tuple[Stored, ...]] = (pa.schema([]), ())


def _stored_fields(schema: pa.Schema) -> tuple[Stored, ...]:
    """Most files have the schema of the one before. Field ids are part of the metadata."""
    global _last_schema
    last, fields = _last_schema
    if not schema.equals(last, check_metadata=True):
        numbers = count()
        fields = tuple(_stored(field, numbers) for field in schema)
        _last_schema = schema, fields
    return fields


class Projection:
    """Each getter made here adds the Parquet columns that it needs to `leaves`.

    A getter that is `lean` may give a top-level column in its lean form.

    If `needs_positions` is set, the getters expect each row's position as a batch's last column.
    """

    def __init__(self, source: ParquetSource, spec: ScanSpec, file: FileEntry) -> None:
        self._source, self._spec, self._file = source, spec, file
        self._constants = file.constants
        unscaled = source.footer.unscaled_leaves
        self._fields = tuple(
            replace(field, type=unscaled[field.leaf]) if field.leaf in unscaled else field
            for field in _stored_fields(source.footer.schema)
        )
        has_ids = any(field.field_id is not None for field in self._fields)
        # The order of a delete file's columns means nothing.
        by_position = spec.matching is Matching.ID_OR_POSITION and not spec.reads_deletes
        by_name = spec.matching in (Matching.NAME, Matching.EXACT_NAME, Matching.ID_OR_NAME)
        if not has_ids and not by_position and not by_name:
            raise self._unsupported("it has no field ids, and the table maps columns by id")
        if not has_ids and by_position:
            self._fields = tuple(replace(f, field_id=n + 1) for n, f in enumerate(self._fields))
        self._by_id = spec.matching not in (Matching.NAME, Matching.EXACT_NAME)
        self.leaves: set[int] = set()
        self.needs_positions = False
        self._takes_codes: dict[int, bool] = {}

    @property
    def coded_leaves(self) -> set[int]:
        """The strings that every getter would take as dictionary arrays."""
        return {leaf for leaf, takes_codes in self._takes_codes.items() if takes_codes}

    def fields(self) -> list[tuple[int, ...]]:
        """The leaves, in order, grouped by their top-level column."""
        firsts = [field.leaf for field in self._fields]
        columns = groupby(sorted(self.leaves), partial(bisect_right, firsts))
        return [tuple(leaves) for _, leaves in columns]

    def getter(self, column: Column, lean: bool = False) -> Getter:
        get = self._field(column, self._fields, lean)
        if all(part.nullable for part in column.walk()):
            return get

        def checked(parent: pa.RecordBatch | None, length: int) -> pa.Array:
            # Spark trusts NOT NULL, and would show such a null as 0.
            values = get(parent, length)
            if has_forbidden_null(values, column):
                raise self._unsupported(f"the column {column.name!r} has a null where none may be")
            return values

        return checked

    def reference_getter(self, reference: Reference, lean: bool = False) -> Getter:
        get = self._field(reference.as_column(), self._fields, lean)
        return lambda parent, length: reference.descend(get(parent, length))

    def locate(self, reference: Reference) -> Stored | None:
        """The field that holds a reference's values, if the file does."""
        stored, siblings = None, self._fields
        for column in reference.chain:
            stored = self._match(column, siblings)
            if stored is None or column.derived or column.constant_key in self._constants:
                return None
            siblings = stored.children
        return stored

    def _match(self, column: Column, siblings: Sequence[Stored]) -> Stored | None:
        has_ids = any(field.field_id is not None for field in siblings)
        if self._by_id and has_ids and column.field_id is not None:
            matches = [field for field in siblings if field.field_id == column.field_id]
        else:
            matches = [field for field in siblings if field.name in column.stored_names]
            if not matches and self._spec.matching is Matching.NAME:
                folded = [name.lower() for name in column.stored_names]
                matches = [field for field in siblings if field.name.lower() in folded]
        if len(matches) > 1:
            raise self._unsupported(f"several of its fields match the column {column.name!r}")
        return matches[0] if matches else None

    def _field(self, column: Column, siblings: Sequence[Stored], lean: bool = False) -> Getter:
        if column.constant_key is not None and column.constant_key in self._constants:
            constant = self._constants[column.constant_key]
            if column.is_primitive and constant.type != column.arrow_type:
                constant = constant.cast(column.arrow_type)  # A writer is about to widen it.
            return lambda _, length: pa.repeat(constant, length)
        if column.derived:
            return self._derived(column)
        stored = self._match(column, siblings)
        if stored is None and self._spec.reads_deletes:
            raise self._source.damaged(f"it deletes by the column {column.name!r}, and lacks it")
        if stored is None and any(part.constant_key in self._constants for part in column.walk()):
            return self._made_of(column)
        if stored is None and column.default is not None:
            default = pa.scalar(_narrowed(column.default, column), column.arrow_type)
            return lambda _, length: pa.repeat(default, length)
        if stored is None:
            return lambda _, length: pa.nulls(length, column.arrow_type)
        convert, name = self.converter(column, stored, lean), stored.name

        def get(parent: pa.RecordBatch | pa.StructArray, _: int) -> pa.Array:
            values = parent[name] if isinstance(parent, pa.RecordBatch) else parent.field(name)
            return convert(values)

        return get

    def _derived(self, column: Column) -> Getter:
        if column.children:
            return self._made_of(column)
        if describe := OF_THE_FILE.get(column.derived):
            value = pa.scalar(describe(self._file), column.arrow_type)
            return lambda _, length: pa.repeat(value, length)
        if column.derived is Derived.POSITION:
            self.needs_positions = True
            return lambda batch, _: batch[batch.num_columns - 1]  # type: ignore[index, union-attr]
        if column.derived is Derived.UNAVAILABLE:
            raise UnsupportedTableError(
                f"dv_spark does not have the metadata field {column.name!r}. Select the fields "
                "that you need, or read with the native connector."
            )
        first_row_id, inherited = self._file.first_row_id, self._file.sequence_number
        if first_row_id is None:
            return lambda _, length: pa.nulls(length, pa.int64())
        stored = self._field(replace(column, derived=None), self._fields)
        if column.derived is Derived.SEQUENCE_NUMBER:
            return lambda batch, length: stored(batch, length).fill_null(inherited)
        position = self._derived(replace(column, derived=Derived.POSITION))
        return lambda *rows: pc.coalesce(stored(*rows), pc.add(position(*rows), first_row_id))

    def _made_of(self, struct: Column) -> Getter:
        """A struct that the file does not have."""
        getters, fields = [self._field(c, ()) for c in struct.children], list(struct.arrow_type)
        return lambda *rows: pa.StructArray.from_arrays(
            [get(*rows) for get in getters], fields=fields
        )

    def converter(self, column: Column, stored: Stored, lean: bool = False) -> Conversion:
        kind = stored.type
        if column.is_primitive or pa.types.is_null(kind):
            return self._primitive(column, stored, lean)
        if column.kind in (Kind.STRUCT, Kind.VARIANT) and pa.types.is_struct(kind):
            return self._struct(column, stored)
        if column.kind is Kind.MAP and stored.is_map:
            return self._map(column, stored)
        if column.kind is Kind.ARRAY and pa.types.is_list(kind) and not stored.is_map:
            return self._array(column, stored)
        raise self._mismatch(column, stored)

    def _primitive(self, column: Column, stored: Stored, lean: bool) -> Conversion:
        rules, footer = self._spec.calendar_rules, self._source.footer
        int96 = self._is_int96(stored)
        calendar = (
            rules.calendar_of(footer.key_values, footer.created_by, int96) if rules else Calendar()
        )
        if stored.leaf in footer.unscaled_leaves:
            convert = unscaled_conversion(stored.type, column, lean)
        elif not int96:
            convert = None if stored.children else conversion(stored.type, column, calendar)
        else:
            convert = int96_conversion(column, calendar)
            may_shift = rules and rules.shifts_int96 and column.kind is Kind.TIMESTAMP
            if may_shift and not footer.is_by_parquet_mr:
                raise UnsupportedTableError(
                    f"Cannot read {self._source.path!r}: dv_spark does not shift the column "
                    f"{column.name!r} as spark.sql.parquet.int96TimestampConversion asks. Unset "
                    "that, or read the table with its native connector."
                )
        if convert is None:
            raise self._mismatch(column, stored)
        self.leaves.add(stored.leaf)
        takes_codes = lean and stored.type == column.arrow_type == pa.string()
        self._takes_codes[stored.leaf] = takes_codes and self._takes_codes.get(stored.leaf, True)

        def checked(values: pa.Array) -> pa.Array:
            try:
                return convert(values)
            except ValueError as reason:
                raise self._unsupported(f"in the column {column.name!r}, {reason}") from None

        return checked

    def _is_int96(self, stored: Stored) -> bool:
        return not stored.children and stored.leaf in self._source.footer.int96_leaves

    def _struct(self, column: Column, stored: Stored) -> Conversion:
        if column.holds_variant and any(c.name == "typed_value" for c in stored.children):
            raise self._unsupported(f"its variant column {column.name!r} is shredded")
        getters = [self._field(child, stored.children) for child in column.children]
        self._keep_shape(stored)
        fields = list(column.arrow_type)
        has_int96 = not self._source.footer.int96_leaves.isdisjoint(_leaves_of(stored))

        def convert(values: pa.Array) -> pa.Array:
            # Built from buffers, which also works for a struct without fields.
            validity = values.is_valid().buffers()[1] if values.null_count else None
            if has_int96 and validity:
                # A required field is all zeros where its struct is null, which is an ancient day.
                values = pa.StructArray.from_arrays(values.flatten(), fields=list(values.type))
            children = [get(values, len(values)) for get in getters]
            return pa.Array.from_buffers(
                pa.struct(fields), len(values), [validity], children=children
            )

        return convert

    def _keep_shape(self, stored: Stored) -> None:
        """Only a column below a struct can tell where the struct is null."""
        if self.leaves.isdisjoint(_leaves_of(stored)):
            self.leaves.add(stored.leaf)

    def _array(self, column: Column, stored: Stored) -> Conversion:
        convert_item = self.converter(column.children[0], stored.children[0])
        return lambda values: _with_items(values, column, convert_item(values.values))

    def _map(self, column: Column, stored: Stored) -> Conversion:
        converters = list(map(self.converter, column.children, stored.children[0].children))
        fields = [column.arrow_type.key_field, column.arrow_type.item_field]

        def convert(values: pa.Array) -> pa.Array:
            parts = [each(values.values.field(index)) for index, each in enumerate(converters)]
            if parts[0].null_count:
                raise self._unsupported(f"the map {column.name!r} has a null key")
            return _with_items(values, column, pa.StructArray.from_arrays(parts, fields=fields))

        return convert

    def _mismatch(self, column: Column, stored: Stored) -> UnsupportedTableError:
        found = "INT96" if self._is_int96(stored) else "a map" if stored.is_map else stored.type
        return self._unsupported(
            f"it holds the {column.type_name} column {column.name!r} as {found}"
        )

    def _unsupported(self, reason: str) -> UnsupportedTableError:
        return UnsupportedTableError(
            f"Cannot read {self._source.path!r}: {reason}. Leave the column out, or rewrite the "
            "file with the table's native connector."
        )


def _leaves_of(stored: Stored) -> range:
    last = stored
    while last.children:
        last = last.children[-1]
    return range(stored.leaf, last.leaf + 1)


def _with_items(lists: pa.Array, column: Column, items: pa.Array) -> pa.Array:
    return pa.Array.from_buffers(
        column.arrow_type, len(lists), lists.buffers()[:2], offset=lists.offset, children=[items]
    )


def has_forbidden_null(values: pa.Array, column: Column) -> bool:
    if values.null_count and not column.nullable:
        return True
    if all(part.nullable for child in column.children for part in child.walk()):
        return False
    present = values.drop_null()
    if column.kind in (Kind.ARRAY, Kind.MAP):
        present = present.values[present.offsets[0].as_py() : present.offsets[-1].as_py()]
    parts = [present] if column.kind is Kind.ARRAY else present.flatten()
    return any(map(has_forbidden_null, parts, column.children))


def _narrowed(value: pa.Scalar, column: Column) -> Any:
    """A default value, without the nested fields that the query does not want."""
    if not value.is_valid or value.type == column.arrow_type:
        return value
    if column.kind is Kind.STRUCT:
        return {child.name: _narrowed(value[child.name], child) for child in column.children}
    if column.kind is Kind.ARRAY:
        return [_narrowed(item, column.children[0]) for item in value.values]
    return [tuple(map(_narrowed, pair.values(), column.children)) for pair in value.values]
