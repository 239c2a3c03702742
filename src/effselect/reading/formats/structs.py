"""A struct as one column per field, named `struct.field`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from effselect.reading.cells.chunks import folded


@dataclass(frozen=True)
class Nesting:
    """What the caller knows of the structs in a table."""

    expected: Sequence[str] = ()
    """Columns that will be asked for. They tell the fields of a struct that is null in every row."""
    ignored: Sequence[str] = ()
    """The names in `--ignore`. Such a struct stays one column, so that its name is found."""

    def typed_columns(self, schema: pl.Schema) -> list[tuple[str, pl.Expr, Any]]:
        """Each column's name, the expression that selects it, and its type."""
        columns = enumerate(schema.items())
        return [leaf for n, (name, dtype) in columns for leaf in self._leaves(name, pl.nth(n), dtype)]

    def flat_row(self, row: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
        cells = {}
        for key, cell in row.items():
            name = f"{prefix}{key}"
            if not isinstance(cell, Mapping) or self._is_ignored(name):
                cells[name] = cell
            else:
                cells |= self.flat_row(cell, f"{name}.") if cell else {name: None}
        return cells

    def with_null_structs(self, names: Sequence[Any], nulls: Sequence[Any]) -> list[Any]:
        """`names`, then the expected fields of the `nulls` among them. A null with fields is no column itself."""
        prefixes = tuple(f"{folded(str(name))}." for name in nulls)
        if not prefixes:
            return list(names)
        present = {folded(str(name)) for name in names}
        fields = [name for name in self.expected if folded(name).startswith(prefixes) and folded(name) not in present]
        asked = set(map(folded, self.expected))
        structs = {
            name
            for name, prefix in zip(nulls, prefixes, strict=True)
            if prefix[:-1] not in asked and any(other.startswith(prefix) for other in present)
        }
        return [*(name for name in names if name not in structs), *fields]

    def _is_ignored(self, name: str) -> bool:
        return any(folded(ignored) == folded(name) for ignored in self.ignored)

    def _leaves(self, name: str, column: pl.Expr, dtype: Any) -> Iterator[tuple[str, pl.Expr, Any]]:
        if isinstance(dtype, pl.Struct) and not self._is_ignored(name):
            for position, field in enumerate(dtype.fields):
                yield from self._leaves(f"{name}.{field.name}", column.struct[position], field.dtype)
        else:
            yield name, column, dtype
