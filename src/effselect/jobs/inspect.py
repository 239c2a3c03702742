"""`inspect`: how the data would be read, without training on it."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import polars as pl

from effselect.dataset.storage import SPLITS
from effselect.jobs.options import InspectArguments
from effselect.jobs.signatures import takes
from effselect.options import Given
from effselect.reading.building import Builder, Survey
from effselect.reading.cache import scratch
from effselect.reading.options import DataOptions
from effselect.reading.roles.declared import role_name, target_role
from effselect.reading.roles.doubts import Doubt, Suggested, described, suggested_options
from effselect.reading.sources import inputs_by_split, training_sources
from effselect.system import reading_threads


@dataclass(frozen=True, repr=False)
class Inspection:
    """What `select` would make of the data, with `options` added. Print it to read it."""

    columns: pl.DataFrame
    """`column`, `role`, `reason`, and for a feature, how many `values` its vocabulary has as candidates."""
    split: str
    """`time`, `random` or `given`."""
    time: str | None
    splits: pl.DataFrame
    """`split`, `rows` and, where a label is the only target, `positives`."""
    targets: pl.DataFrame
    """`split`, `target`, how many rows have it (`known`), a label's `positives`, and the `mean`."""
    doubts: tuple[Doubt, ...]
    """`select` refuses the data unless this is empty."""
    options: Suggested
    """The likelier answer to each doubt, as keywords for `select`."""

    def __repr__(self) -> str:
        table = [("Column", "Role", "Values", "Reason")]
        for column, role, values, reason in self.columns.rows():
            table.append((column, role, "" if values is None else f"{values:,}", reason))
        first, second, third = (max(len(row[place]) for row in table) for place in range(3))
        lines = [f"{row[0]:<{first}}  {row[1]:<{second}}  {row[2]:>{third}}  {row[3]}" for row in table]
        how = {"time": f"by time, on {self.time!r}", "random": "at random", "given": "as given"}[self.split]
        lines += ["", f"Rows are split {how}:"]
        for split in self.splits.iter_rows(named=True):
            lines.append(f"  {split['split']}: {split['rows']:,} rows")
            if "positives" in split:
                lines[-1] += f", {split['positives']:,} positive"
                continue
            for _, target, known, positives, mean in self.targets.filter(split=split["split"]).rows():
                figure = f"a mean of {mean:.4g}" if positives is None else f"{positives:,} positive"
                lines.append(f"    {target}: {known:,} known, {figure}")
        if self.doubts:
            lines += [
                "",
                "A job would be refused, as the rows leave some doubt.",
                described(self.doubts, self.options),
            ]
        return "\n".join(lines)


@takes(InspectArguments)
def inspect(options: Given) -> Inspection:
    """Each column's role with its reason, the split, and any doubts. It takes the data options of `select`."""
    data = options.pop("data", None)
    given = DataOptions(**options)
    inputs = inputs_by_split(data, given)
    sources = training_sources(inputs, given, ())
    builder, lease = Builder(inputs, sources, given, None, given.min_count), scratch()
    try:
        with ThreadPoolExecutor(reading_threads()) as pool:
            survey = builder.survey(lease.folder, pool)
    finally:
        lease.release()
    assert builder.inference is not None
    doubts, names = tuple(builder.inference.doubts), [*SPLITS, "copies, left out"]
    splits = pl.DataFrame({"split": names, "rows": np.bincount(survey.splits, minlength=len(names))})
    targets = _targets(survey, names)
    if survey.schema.has_one_label:
        splits = splits.with_columns(targets["positives"])
    return Inspection(
        _columns(sources["train"][0].header.names, survey, builder.inference.reasons, doubts),
        survey.schema.split,
        survey.schema.time,
        splits.filter(pl.col("rows") > 0),
        targets.filter(pl.col("known") > 0),
        doubts,
        suggested_options(doubts, given),
    )


def _targets(survey: Survey, split_names: list[str]) -> pl.DataFrame:
    targets, rows = survey.places.whole(survey.scan.labels).reshape(len(survey.splits), -1), []
    for number, split in enumerate(split_names):
        for rule, column in zip(survey.schema.targets, targets[survey.splits == number].T, strict=True):
            known = column[~np.isnan(column)]
            positives = None if rule.numeric else np.count_nonzero(known)
            rows.append((split, rule.column, len(known), positives, known.mean() if len(known) else None))
    types = {"split": pl.String, "target": pl.String, "known": pl.Int64, "positives": pl.Int64, "mean": pl.Float64}
    return pl.DataFrame(rows, types, orient="row")


def _columns(
    names: tuple[str, ...], survey: Survey, reasons: dict[str, str], doubts: tuple[Doubt, ...]
) -> pl.DataFrame:
    schema, rows = survey.schema, list[tuple[str, str, int | None, str]]()
    others = {schema.group: "group", schema.time: "time", schema.weight: "weight"}
    others |= {rule.column: target_role(rule) for rule in schema.targets}
    options = {doubt.column: doubt.option for doubt in doubts}
    for name in names:
        reason = "in doubt: see below" if name in options else reasons[name]
        rules = [rule for rule in schema.fields if rule.column == name and options.get(name) != "ignore"]
        if name in others or not rules:
            rows.append((name, others.get(name, "left out"), None, reason))
        for rule in rules:
            role = "ids" if options.get(name) == "categorical" else role_name(rule)
            rows.append((rule.name, role, len(survey.counted[rule.vocabulary].vocabulary.values), reason))
    types = {"column": pl.String, "role": pl.String, "values": pl.Int64, "reason": pl.String}
    return pl.DataFrame(rows, types, orient="row")
