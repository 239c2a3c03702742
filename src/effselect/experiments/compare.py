"""`compare`: methods, budgets and models on the same splits."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from effselect import progress
from effselect.errors import require
from effselect.experiments.differences import mean_differences, means
from effselect.experiments.grid import FULL, Cell, Grid, variant
from effselect.experiments.trials import Trials
from effselect.jobs.options import CompareArguments
from effselect.jobs.signatures import takes
from effselect.jobs.training_job import TrainingJob
from effselect.options import Given, picked
from effselect.reading.schema import Schema
from effselect.runs.record import REPORT, RESULTS, SCHEMA, JsonObject
from effselect.runs.record_types import (
    CompareRecord,
    StudyRecord,
)
from effselect.runs.report.comparison import write_comparison_report
from effselect.runs.report.study import write_study_report
from effselect.runs.run import Comparison
from effselect.runs.summary import summarised
from effselect.scoring.methods import METHODS, require_able, require_used, scoring_method
from effselect.selection.budget import Budget

COLUMNS = (
    *("method", "model", "keep", "seed", "auc", "logloss", "mse", "rmse", "values", "parameters", "seconds"),
    *("calibration", "mae", "scoring_seconds", "valid_auc", "valid_mse", "group_auc"),
)
"""Those of `results.csv`, as far as the task has them."""


@takes(CompareArguments)
def compare(options: Given) -> Comparison:
    """Train each of `methods` at each budget in `keep`, beside the full model, and measure them on test rows.

    `data` and the options are as for `select`, with `models` and `seeds` too.
    """
    grid, seeds = picked(Grid, options), options.get("seeds", CompareArguments.seeds)
    return CompareJob(options, grid.cells(), seeds=seeds, **vars(grid)).run(Comparison)


Compared = tuple[CompareRecord, list[JsonObject]]
"""The record, and the result of each cell on each seed."""


class CompareJob(TrainingJob[Compared]):
    """Trains each cell on every seed's split."""

    kind, noun = "compare", "comparison"

    def __init__(self, options: Given, cells: Sequence[Cell], *, seeds: int, **particular: Any) -> None:
        super().__init__(options, seeds=seeds, **particular)
        self.cells, self.seeds = cells, seeds
        self.methods = [variant(cell.method, self.settings.scoring).method for cell in cells]
        require(seeds >= 1, f"--seeds is {seeds}; give 1 or more.")
        require_used(self.settings.scoring, self.methods)

    def check(self) -> None:
        """A cell that the data rules out is refused now, and not hours into the work."""
        super().check()
        for cell, method in zip(self.cells, self.methods, strict=True):
            if method != FULL:
                require_able(method, self.dataset.task)
            if method in METHODS:
                scoring_method(method, len(self.dataset.layout.fields))
            Budget.parse(cell.keep).rows(self.dataset.layout, replace(self.settings.model, model=cell.model).columns)

    def compute(self) -> Compared:
        dataset = self.dataset
        assert dataset.folder is not None
        by_seed, differences = zip(*self._each_seed(), strict=True)
        is_redrawn = Schema.load(dataset.folder / SCHEMA).split == "random" and self.settings.data.test is None
        test_share = len(dataset.test) / (len(dataset.train) + len(dataset.valid) + len(dataset.test))
        record = CompareRecord(
            **vars(self.training_record()),
            means=means(by_seed),
            differences=mean_differences(differences, test_share if is_redrawn else 1.0),
        )
        return record, [result for results in by_seed for result in results]

    def _each_seed(self) -> Iterator[tuple[list[JsonObject], list[JsonObject]]]:
        """Each seed's results and paired differences."""
        settings, first_seed = self.settings, self.settings.data.seed
        with progress.task("Comparing", self.seeds * len(self.cells)) as advance:
            for seed in range(first_seed, first_seed + self.seeds):
                seeded = replace(settings, data=replace(settings.data, seed=seed))
                trials, results = Trials(seeded, self.workspace, self.dataset if seed == first_seed else None), []
                for cell in self.cells:
                    results.append(trials.result(cell))
                    advance(1)
                yield results, trials.finish(results)

    def write(self, outcome: Compared, folder: Path) -> CompareRecord:
        record, results = summarised(outcome[0]), outcome[1]
        pl.DataFrame([*map(_csv_row, results)], infer_schema_length=None).write_csv(folder / RESULTS)
        if isinstance(record, StudyRecord):
            write_study_report(folder / REPORT, record)
        else:
            write_comparison_report(folder / REPORT, record, results)
        self.write_config(folder)
        return record


def _csv_row(result: JsonObject) -> JsonObject:
    """A head's figure has the column `MEASURE.HEAD`, unless the task is one label."""
    row: JsonObject = {}
    for column in COLUMNS:
        row |= {column: result[column]} if column in result else {}
        row |= {f"{column}.{name}": head[column] for name, head in result.get("heads", {}).items() if column in head}
    return row
