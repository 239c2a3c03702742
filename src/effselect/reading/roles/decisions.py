"""The roles decided so far, with their reasons and doubts, and the checks that each role brings along."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from effselect import ranks
from effselect.errors import require
from effselect.reading.cells.chunks import Source
from effselect.reading.cells.numbers import OTHER, ROUNDED
from effselect.reading.cells.times import are_dates, find_date_format, fits_format
from effselect.reading.cells.transforms import NUMBER_FIX, lost_digits
from effselect.reading.options import DataOptions
from effselect.reading.roles import decimals, spelling
from effselect.reading.roles.declared import Roles, chunks_of
from effselect.reading.roles.doubts import Doubt
from effselect.reading.scanning.samples import CellSample, ScannedRows
from effselect.reading.scanning.scan import Scan
from effselect.reading.schema import FieldRule, Schema


class Decisions:
    """While there are `doubts`, the schema holds the likelier answers, so that later steps find their doubts too."""

    def __init__(self, roles: Roles, sources: Mapping[str, Sequence[Source]], options: DataOptions) -> None:
        self._roles, self._options, self._schema = roles, options, roles.schema
        self._data, self._sources = sources["train"], [source for split in sources.values() for source in split]
        self._rules = {rule.name: rule for rule in roles.schema.fields}
        self.reasons, self.doubts = dict(roles.reasons), list[Doubt]()
        self.open = set(roles.open)
        """The columns whose role is still to be decided."""

    @property
    def schema(self) -> Schema:
        schema, header = self._schema, self._roles.header
        require(bool(self._rules), f"{header.source} has no feature column left beside the label {schema.label!r}.")
        used = {*schema.target_columns, schema.weight, schema.group, schema.time}
        used |= {rule.column for rule in self._rules.values()}
        left_out = tuple(name for name in header.names if name not in used)
        return replace(schema, fields=tuple(self._rules.values()), left_out=left_out)

    def _id_columns(self) -> Iterable[str]:
        return [name for name, rule in self._rules.items() if rule.transform == "text" and not rule.multi_valued]

    def _as_dates(self, name: str, sample: CellSample) -> None:
        reason = self.reasons.get(name, "it holds dates, but not the event's")
        self._settle(name, reason, transform="time_bins", time_format=self._time_format(name, sample))

    def _as_numbers(self, name: str, sample: CellSample, reason: str) -> None:
        self._rules[name] = decimals.with_decimal_mark(self._rules[name], sample.forms, self._options.decimal)
        self._settle(name, reason, transform="bins", booleans=None)

    def _leave_out(self, name: str, reason: str, *, is_split_by: bool = False) -> None:
        if not is_split_by:
            self._accept_time_format(name)
        self._settle(name, reason)
        del self._rules[name]

    def _accept_time_format(self, name: str) -> None:
        """Go by the likelier of a column's date formats without asking, as no split or feature depends on it."""
        self.doubts = [doubt for doubt in self.doubts if (doubt.column, doubt.option) != (name, "time_format")]

    def _settle(self, name: str, reason: str, **changes: object) -> None:
        self._revise(name, **changes)
        self.reasons[name] = reason
        self.open.discard(name)

    def _revise(self, name: str, **changes: object) -> None:
        self._rules[name] = replace(self._rules[name], **changes)  # type: ignore[arg-type]

    def _time_format(self, name: str, sample: CellSample) -> str | None:
        """None for plain numbers. --time-format is for the columns that it fits."""
        given = self._options.time_format
        if given and fits_format(sample.values, given):
            return given
        if sample.share(OTHER) < 0.5:
            return None
        if given and not are_dates(sample.values):
            return given
        time_format, ambiguity = find_date_format(chunks_of(self._data, name), name)
        if ambiguity and not given:
            self.doubts.append(Doubt(name, ambiguity, "time_format", time_format))
        return given if ambiguity and given else time_format

    def _are_mistakes(self, name: str, forms: np.ndarray) -> bool:
        """Whether the text among a column's numbers is a mistake to report. If there is much, the column is ids."""
        if name in self._roles.open and forms[OTHER] > spelling.MAX_STRAY_SHARE * forms[1:].sum():
            self._rules[name], self.reasons[name] = FieldRule.of(name), "it holds text"
            return False
        chunk, position = decimals.first_cell(self._sources, name, [OTHER])
        error = chunk.refusal(name, position, f"which is not a number. {NUMBER_FIX}")
        if name not in self._roles.open:
            raise error
        self.doubts.append(Doubt(name, str(error), "categorical", name))
        return True

    def _check_exact(self, scan: Scan, name: str, first: CellSample, rows: ScannedRows) -> None:
        """Add a doubt if a column of ids has passed through floats, which lose the last digits of long ones."""
        error = next(filter(None, ranks.gathered(scan.field(name).inexact_error)), None)
        if not error and not first.forms[OTHER] and rows[name].forms[ROUNDED]:
            chunk, position = decimals.first_cell(self._sources, name, [ROUNDED])
            error = None if rows[name].forms[OTHER] else lost_digits(chunk, name, position)
        if error:
            self.doubts.append(Doubt(name, str(error), "ignore", name))

    def _decimal_mark(self, name: str) -> str:
        """Of a column of numbers that is no feature."""
        forms = decimals.forms_until_proof(self._data, name)
        self._check_decimal_mark(name, forms, commas_elsewhere=False)
        return self._options.decimal or decimals.decimal_mark(forms)

    def _check_decimal_mark(self, name: str, forms: np.ndarray, *, commas_elsewhere: bool) -> None:
        if not self._options.decimal:
            self.doubts += decimals.decimal_doubts(self._sources, name, forms, commas_elsewhere=commas_elsewhere)
