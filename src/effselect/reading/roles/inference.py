"""The one place where roles that nobody declared are decided, each with its reason or with a doubt."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from effselect import ranks
from effselect.errors import require
from effselect.reading.cells.booleans import LOWER_CASE, spellings_in
from effselect.reading.cells.chunks import Source
from effselect.reading.cells.numbers import OTHER
from effselect.reading.cells.times import are_dates, seconds_of
from effselect.reading.counting.counts import LabelRelation
from effselect.reading.options import DataOptions
from effselect.reading.roles import decimals, event_time, spelling
from effselect.reading.roles.decisions import Decisions
from effselect.reading.roles.declared import Roles
from effselect.reading.roles.doubts import Doubt
from effselect.reading.roles.event_time import behave_as_times
from effselect.reading.roles.names import names_a_time, names_an_id
from effselect.reading.roles.order import order_effect
from effselect.reading.roles.outcomes import outcome_doubts
from effselect.reading.scanning.samples import CellSample, ScannedRows, first_rows
from effselect.reading.scanning.scan import Scan
from effselect.reading.schema import FieldRule

FEW_NUMBERS = 32
"""So few whole numbers would get about a bin each, so they lose nothing as ids."""
DOMINANCE = 4
"""Ids are numbered by age or popularity, so order must explain this many times more than the single values do."""


class Inference(Decisions):
    """Starts from how the first rows are spelled, which says how to scan them. Each later step revises `schema`."""

    def __init__(self, roles: Roles, sources: Mapping[str, Sequence[Source]], options: DataOptions) -> None:
        super().__init__(roles, sources, options)
        self._dates: dict[str, np.ndarray] = {}
        columns = [*roles.schema.columns(), *filter(None, [roles.schema.time])]
        self._first = first_rows(self._data, list(dict.fromkeys(columns)))
        for rule in roles.schema.fields:
            self._from_first_rows(rule, self._first[rule.column])
        self._bin_scaled_counters()
        if time := self._schema.time:
            self._schema = replace(self._schema, time_format=self._time_format(time, self._first[time]))
            if self._schema.split != "time":
                self._accept_time_format(time)
        if weight := self._schema.weight:
            self._schema = replace(self._schema, weight_decimal=self._decimal_mark(weight))
        targets = (
            replace(rule, decimal=self._decimal_mark(rule.column)) if rule.holds_numbers else rule
            for rule in self._schema.targets
        )
        self._schema = replace(self._schema, targets=tuple(targets))
        if any(not source.header.match(name) for name in self._dates for source in self._sources):
            # Given validation and test rows need no time, but then it cannot be scanned as a field.
            self._choose_time(self._dates, None, lambda _: None)

    def decide_time(self, rows: ScannedRows) -> None:
        """Choose the time column from rows all over DATA. No label is looked at, as the split depends on it."""
        dates = {}
        for name in self._dates:
            numbers = rows.numbers(name)
            if self._rules[name].transform == "time_bins":
                dates[name] = numbers
            elif (times := _as_times(name, numbers)) is not None and (names_a_time(name) or behave_as_times(times)):
                dates[name] = times
            elif name in self._roles.open:
                self._rules[name] = FieldRule.of(name)
                self.open.add(name)
        given = rows.times() if self._schema.split == "time" and self._schema.time else None
        ids = [name for name in self._id_columns() if name not in self._dates]
        self._choose_time(dates, given, lambda cells: rows.owner_of(cells, ids))
        require(
            bool(self._schema.time) or self._options.split != "time", "--split time needs a column. Name it in --time."
        )

    def decide_features(self, scan: Scan, samples: Sequence[tuple[ScannedRows, np.ndarray]]) -> None:
        """Give each undecided column its role. `samples` has some training rows of each head, with their classes.

        The first sample shows how the cells are spelled.
        """
        rows, whole = samples[0][0], []
        for name in [name for name in self._rules if name in self.open]:
            if spelling.has_fractions(rows[name]) and spelling.are_versions(rows.distinct(name, spelling.MAX_VERSIONS)):
                self._settle(name, "it holds versions")
            elif not self._by_spelling(name, rows[name]):
                whole.append(name)
        self._by_order(whole, samples)
        for name in self._id_columns():
            if name in self._roles.open:
                self._check_exact(scan, name, self._first[name], rows)
        found = np.array([bool(spellings_in(field.table)) for field in scan.fields], np.int64)
        for field, has_booleans in zip(scan.fields, ranks.summed(found), strict=True):
            if has_booleans and self._rules[field.rule.name].transform == "text":
                self._revise(field.rule.name, booleans=LOWER_CASE)

    def decide_numbers(self, scan: Scan, training: np.ndarray) -> None:
        """Find each numeric column's decimal mark and stray text. `training` marks this rank's training rows."""
        forms = {}
        for field in scan.fields:
            if field.needs_bins and field.rule.transform == "bins":
                name = field.rule.name
                forms[name], everywhere = ranks.summed(np.array([field.number_forms(training), field.number_forms()]))
                self._rules[name] = decimals.with_decimal_mark(field.rule, forms[name], self._options.decimal)
                if everywhere[OTHER] and not self._are_mistakes(name, forms[name]):
                    del forms[name]
        commas = any(self._rules[name].decimal == "," for name in forms)
        for name, counts in forms.items():
            self._check_decimal_mark(name, counts, commas_elsewhere=commas)

    def find_outcomes(self, relations: Mapping[str, Sequence[LabelRelation]], rows: ScannedRows) -> None:
        """`relations` has each field's relation to every head."""
        allowed = self._roles.allowed_leaks
        judged = {name: relations[name] for name, rule in self._rules.items() if not allowed & {name, rule.column}}
        # An outcome such as a watch time would determine other outcomes, so only varied and harmless ids count.
        ids = [
            name
            for name in self._id_columns()
            if all(relation.set_share > 0.5 and not relation.leak.is_likely for relation in relations[name])
        ]

        def is_attribute(name: str) -> bool:
            return not self._rules[name].multi_valued and bool(rows.owner_of(rows[name].codes, ids))

        found = outcome_doubts(judged, self._schema.targets, self._roles.header.names, is_attribute)
        leaking = {doubt.column for doubt in found}
        self.doubts = [doubt for doubt in self.doubts if doubt.column not in leaking] + found

    def _from_first_rows(self, rule: FieldRule, sample: CellSample) -> None:
        name = rule.name
        if rule.transform == "text" and spellings_in(sample.table):
            self._revise(name, booleans=LOWER_CASE)
        if rule.transform == "text" and (rule.multi_valued or sample.holds_lists):
            brackets = not sample.holds_lists and spelling.is_bracketed(sample)
            self._settle(name, self.reasons.get(name, "it holds lists"), multi_valued=True, brackets=brackets)
            return
        may_be_time = name in self._roles.may_be_time
        if (may_be_time or name in self._roles.numeric) and are_dates(sample.values):
            self._as_dates(name, sample)
            if may_be_time:
                self._dates[name] = seconds_of(sample.table.texts, self._rules[name].time_format)[sample.codes]
        elif may_be_time and not sample.forms[OTHER] and (times := _as_times(name, sample.numbers)) is not None:
            self._dates[name] = times
            self._as_numbers(name, sample, "it holds times, but not the event's")
        elif rule.transform == "bins" and rule.edges is None:
            self._as_numbers(name, sample, self.reasons[rule.column])
        elif name in self.open and len(sample.values) > spelling.MAX_VERSIONS:
            # So many values show what they are. Any other column is scanned as text, which can still become anything.
            self._by_spelling(name, sample, decides_ids=sample.share(OTHER) > 0.5)
        elif name in self.open and sample.share(OTHER) > 0.5 and len(sample.values) > FEW_NUMBERS:
            self._by_spelling(name, sample)

    def _by_spelling(self, name: str, sample: CellSample, *, decides_ids: bool = True) -> bool:
        """Decide a role from how the cells are written, and say whether that did. Whole numbers are for `_by_order`."""
        if spelling.is_bracketed(sample):
            if spelling.is_vector(sample):
                text = f"{name!r} holds vectors of floats, which are no ids. Name it in --ignore."
                self.doubts.append(Doubt(name, text, "ignore", name))
                self._leave_out(name, "it holds vectors")
            else:
                self._settle(name, "it holds lists in brackets", multi_valued=True, brackets=True)
        elif self._options.decimal != "," and (longest := spelling.longest_comma_list(sample)):
            if longest == 2:
                example = sample.values.filter(sample.values.str.contains(","))[0]
                text = (
                    f"{name!r} holds {example!r}, which may be two ids or one number with a decimal comma. "
                    "Name it in --multi-valued, --numeric or --categorical."
                )
                self.doubts.append(Doubt(name, text, "multi_valued", f"{name}=,"))
            self._settle(name, "it holds ids with commas between them", multi_valued=True, separator=",")
        elif are_dates(sample.values):
            self._as_dates(name, sample)
        elif spelling.has_fractions(sample) and not names_an_id(name):
            self._as_numbers(name, sample, "it holds fractions")
        elif decides_ids and (reason := _why_ids(name, sample)):
            self._settle(name, reason)
        return name not in self.open

    def _by_order(self, names: Sequence[str], samples: Sequence[tuple[ScannedRows, np.ndarray]]) -> None:
        """Columns of whole numbers become numeric where the label follows their order, and otherwise stay ids."""
        rows = samples[0][0]
        effects = {name: order_effect((of_head[name].numbers, labels) for of_head, labels in samples) for name in names}
        # Of an item and its price, which determine each other, the one whose order matters less stays the id.
        for name in sorted(names, key=lambda name: effects[name].shared):
            shared, individual = effects[name]
            others = (other for other in self._id_columns() if other not in self.open)
            if not shared:
                self._settle(name, "the label shows no trend along its numbers")
            elif shared > DOMINANCE * individual:
                self._as_numbers(name, rows[name], "the label follows the order of its numbers")
            elif DOMINANCE * shared > individual and (owner := rows.owner_of(rows[name].codes, others)):
                self._as_numbers(name, rows[name], f"the label follows its order, and each {owner!r} has one value")
            else:
                self._settle(name, "its values differ from their neighbours in click rate")

    def _choose_time(
        self, dates: Mapping[str, np.ndarray], given: np.ndarray | None, owner_of: Callable[[np.ndarray], str | None]
    ) -> None:
        """Unless the time is declared, choose it among the `dates`. Those that repeat the split's time are left out."""
        self._dates, by_time, times = {}, self._roles.splits_by_time, given
        dates = {name: cells for name, cells in dates.items() if np.isfinite(cells).mean() > 0.5}
        if not self._schema.time:
            name, reason, doubt = event_time.choose_time(dates, owner_of)
            if doubt and by_time:
                self.doubts.append(doubt._replace(option="time", value=doubt.column) if self._options.split else doubt)
                name = doubt.column if self._options.split else name
            if name is None or (doubt and not by_time):
                return
            time_format, times = self._rules[name].time_format, dates[name]
            self._leave_out(name, reason, is_split_by=by_time)
            split = "time" if by_time else self._schema.split
            self._schema = replace(self._schema, time=name, time_format=time_format, split=split)
        for name in dates:
            if name in self._rules and by_time and times is not None and event_time.agree(dates[name], times):
                self._leave_out(name, f"it repeats the time, {self._schema.time!r}")

    def _bin_scaled_counters(self) -> None:
        """A preset's counters may come scaled to [0, 1), where whole numbers would keep nothing of them."""
        counters = [rule for rule in self._rules.values() if rule.transform == "log_square"]
        if any(spelling.has_fractions(self._first[rule.column]) for rule in counters):
            for rule in counters:
                self._as_numbers(rule.name, self._first[rule.column], "the preset's counters hold fractions")


def _as_times(name: str, numbers: np.ndarray) -> np.ndarray | None:
    seconds = event_time.stamp_seconds(name, numbers)
    if seconds is None:
        return event_time.counted_times(name, numbers)
    return None if not names_a_time(name) and event_time.is_counter(numbers) else seconds


def _why_ids(name: str, sample: CellSample) -> str | None:
    """The reason why a column holds ids, or None for whole numbers that could be a quantity."""
    if spelling.is_text(sample):
        return "it holds booleans" if len(sample.values) <= 3 and spellings_in(sample.table) else "it holds text"
    if names_an_id(name):
        return "it is named as an id"
    known = sample.numbers[np.isfinite(sample.numbers)]
    if len(np.unique(known)) <= FEW_NUMBERS:
        return "it holds few values"
    if spelling.has_leading_zeros(sample):
        return "its numbers have leading zeros"
    if np.abs(known).max() >= 2**53:
        return "its numbers are too long for a quantity"
    return "it counts the rows" if (np.diff(known) > 0).all() else None
