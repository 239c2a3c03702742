"""`compare`: methods, budgets and models on the same splits."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from effselect import progress
from effselect.dataset import Dataset
from effselect.errors import require
from effselect.jobs import measuring
from effselect.jobs.config import with_config
from effselect.jobs.differences import summarise
from effselect.jobs.grid import Cell, Grid, variant
from effselect.jobs.select import require_candidates
from effselect.jobs.settings import Settings, in_folder, picked, versions
from effselect.jobs.trials import Trials
from effselect.reading.options import Data
from effselect.reading.read import input_files, read
from effselect.reading.schema import Schema
from effselect.runs.record import REPORT, RESULTS, SCHEMA, Record, seal
from effselect.runs.report.comparison import write_comparison_report
from effselect.runs.run import Comparison
from effselect.runs.summary import comparison_sentence
from effselect.runs.workspace import Workspace, claim
from effselect.scoring.methods import METHODS, require_used, scoring_method
from effselect.selection.budget import Budget

logger = logging.getLogger(__name__)

DEFAULT_SEEDS = 5
COLUMNS = (
    "method",
    "model",
    "keep",
    "seed",
    "auc",
    "logloss",
    "values",
    "parameters",
    "seconds",
    "calibration",
    "scoring_seconds",
    "valid_auc",
)


def compare(data: Data = None, *, config: str | os.PathLike[str] | None = None, **options: Any) -> Comparison:
    """Train each of `methods` at each budget in `keep`, beside the full model, and measure them on test rows.

    `data` and the options are as for `select`, with `models` and `seeds` too.
    """
    options = {"seeds": DEFAULT_SEEDS} | with_config("compare", options | {"data": data}, config)
    settings, grid = Settings.of(options), picked(Grid, options)

    def present(record: Record, results: Sequence[Record], report: Path, *_: object) -> None:
        record["summary"] = comparison_sentence(record)
        write_comparison_report(report, record, results)

    recorded = settings.recorded("compare", **vars(grid), seeds=options["seeds"])
    return in_folder(options.get("out"), Contest("compare", settings, recorded, grid.cells(), present).run_at)


@dataclass(frozen=True)
class Contest:
    """Cells that are each trained on every seed's split."""

    command: str
    settings: Settings
    recorded: Record
    cells: Sequence[Cell]
    present: Callable[[Record, Sequence[Record], Path, Dataset], None]
    """Completes the record, and writes the report. It also gets each result, and the first split."""
    identity: str = ""
    """What decides the outcome besides the data and the settings."""

    def run_at(self, out: Path) -> Comparison:
        settings, seeds = self.settings, self.recorded["seeds"]
        require(seeds >= 1, f"--seeds is {seeds}; give 1 or more.")
        require_used(settings.scoring, [variant(cell.method, settings.scoring).method for cell in self.cells])
        inputs = input_files(settings.sources, settings.data)
        with claim(out, self.command, self.recorded, inputs, overwrite=settings.overwrite) as workspace:
            with workspace.stage("read"):
                dataset = read(settings.sources, settings.data)
            fingerprint = dataset.fingerprint + self.identity
            if workspace.holds(fingerprint):
                logger.info("%s already holds this comparison.", out)
            else:
                require_candidates(dataset)
                for cell in self.cells:  # refused now, and not hours into the work
                    if (method := variant(cell.method, settings.scoring).method) in METHODS:
                        scoring_method(method, len(dataset.layout.fields))
                    Budget.parse(cell.keep).rows(dataset.layout, replace(settings.model, model=cell.model).columns)
                workspace.resume({"fingerprint": dataset.fingerprint, "versions": versions(), "own": self.identity})
                results, differences = zip(*self._each_seed(dataset, workspace), strict=True)
                self._publish(dataset, results, differences, workspace, fingerprint)
            return Comparison(workspace.out)

    def _each_seed(self, first: Dataset, workspace: Workspace) -> Iterator[tuple[list[Record], list[Record]]]:
        """Each seed's results and paired differences."""
        settings, seeds = self.settings, self.recorded["seeds"]
        with progress.task("Comparing", seeds * len(self.cells)) as advance:
            for seed in range(settings.data.seed, settings.data.seed + seeds):
                seeded = replace(settings, data=replace(settings.data, seed=seed))
                trials, results = Trials(seeded, workspace, first if seed == settings.data.seed else None), []
                for cell in self.cells:
                    results.append(trials.result(cell))
                    advance(1)
                yield results, trials.finish(results)

    def _publish(
        self,
        dataset: Dataset,
        by_seed: Sequence[list[Record]],
        differences: Sequence[list[Record]],
        workspace: Workspace,
        fingerprint: str,
    ) -> None:
        assert dataset.folder is not None
        results = [result for own in by_seed for result in own]
        is_redrawn = Schema.load(dataset.folder / SCHEMA).split == "random" and self.settings.data.test is None
        test_share = len(dataset.test) / (len(dataset.train) + len(dataset.valid) + len(dataset.test))
        columns = [*COLUMNS, *(["group_auc"] if any("group_auc" in result for result in results) else [])]
        record = {
            "kind": self.command,
            "settings": workspace.settings,
            "versions": versions(),
            "fingerprint": fingerprint,
            **measuring.split_sizes(dataset),
            **summarise(by_seed, differences, test_share if is_redrawn else 1.0),
            "seconds": workspace.seconds,
        }
        with workspace.publishing(fingerprint) as draft:
            pl.DataFrame({name: [result[name] for result in results] for name in columns}).write_csv(draft / RESULTS)
            self.present(record, results, draft / REPORT, dataset)
            self.settings.write_config(draft, self.command, workspace.settings)
            seal(draft, record)
