"""`compare`: methods, budgets and models on the same splits."""

import json
import logging
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import xxhash

from effselect import progress
from effselect.dataset import Dataset, Plan
from effselect.errors import look_up, require
from effselect.files import replacing
from effselect.jobs import measuring
from effselect.jobs.config import with_config
from effselect.jobs.differences import FULL, compared_pairs, paired_difference, summarise
from effselect.jobs.select import require_candidates
from effselect.jobs.settings import Settings, in_folder, picked, versions
from effselect.models.backbones import BACKBONES
from effselect.reading.options import Data
from effselect.reading.read import input_files, read
from effselect.reading.schema import Schema
from effselect.runs.record import REPORT, RESULTS, SCHEMA, Record, seal
from effselect.runs.report.comparison import write_comparison_report
from effselect.runs.run import Comparison
from effselect.runs.summary import comparison_sentence
from effselect.runs.values import candidate_values
from effselect.runs.workspace import Workspace, claim
from effselect.scoring.methods import METHODS, score
from effselect.selection.budget import Budget
from effselect.selection.ranking import Ranking
from effselect.training.evaluation import evaluate
from effselect.training.metrics import Outcomes
from effselect.training.trainer import Trainer

logger = logging.getLogger(__name__)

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
)


@dataclass(frozen=True, kw_only=True)
class Grid:
    methods: Sequence[str] = ()
    keep: Sequence[str] = ()
    models: Sequence[str] = ("dcn",)
    seeds: int = 5

    def __post_init__(self) -> None:
        require(bool(self.methods), "Name the methods to compare, as in --methods gain,frequency.")
        for name, table in (("methods", METHODS | {FULL: None}), ("models", BACKBONES)):
            object.__setattr__(self, name, [*dict.fromkeys(each.strip() for each in getattr(self, name))])
            for each in getattr(self, name):
                look_up(table, each, name.removesuffix("s"))
        object.__setattr__(self, "keep", [*dict.fromkeys(Budget.parse(keep).text for keep in self.keep)])
        require(bool(self.keep) or self.methods == [FULL], "Name the budgets to compare at, as in --keep 2%,10%.")
        require(bool(self.models), "--models is empty. Name one, such as dcn.")
        require(self.seeds >= 1, f"--seeds is {self.seeds}; give 1 or more.")

    def cells(self) -> list[tuple[str, str]]:
        """Each method and budget that one seed and model are trained at."""
        return [
            (FULL, "100%"),
            *((method, keep) for method in self.methods if method != FULL for keep in self.keep),
        ]


def compare(data: Data = None, *, config: str | os.PathLike[str] | None = None, **options: Any) -> Comparison:
    """Train each of `methods` at each budget in `keep`, beside the full model, and measure them on test rows.

    `data` and the options are as for `select`, with `models` and `seeds` too.
    """
    options = with_config("compare", options | {"data": data}, config)
    for name in options.keys() & {"methods", "keep", "models"}:
        options[name] = [part for text in options[name] for part in text.split(",")]
    settings, grid = Settings.of(options), picked(Grid, options)
    recorded = settings.recorded("compare", **vars(grid))

    def run_at(out: Path) -> Comparison:
        with claim(
            out, "compare", recorded, input_files(settings.sources, settings.data), overwrite=settings.overwrite
        ) as workspace:
            with workspace.stage("read"):
                dataset = read(settings.sources, settings.data)
            if workspace.holds(dataset.fingerprint):
                logger.info("%s already holds this comparison.", out)
            else:
                require_candidates(dataset)
                for keep in grid.keep:  # refused now, and not hours into the work
                    Budget.parse(keep).rows(dataset.layout, settings.model.columns)
                workspace.resume({"fingerprint": dataset.fingerprint, "versions": versions()})
                results, differences = zip(*_each_seed(dataset, settings, grid, workspace), strict=True)
                _publish(dataset, results, differences, settings, workspace)
            return Comparison(workspace.out)

    return in_folder(options.get("out"), run_at)


def _each_seed(
    first: Dataset, settings: Settings, grid: Grid, workspace: Workspace
) -> Iterator[tuple[list[Record], list[Record]]]:
    """Each seed's results and paired differences."""
    with progress.task("Comparing", grid.seeds * len(grid.models) * len(grid.cells())) as advance:
        for seed in range(settings.data.seed, settings.data.seed + grid.seeds):
            seeded = replace(settings, data=replace(settings.data, seed=seed))
            split, results = _Split(seeded, workspace, first if seed == settings.data.seed else None), []
            for model in grid.models:
                for method, keep in grid.cells():
                    results.append(split.result(method, model, keep))
                    advance(1)
            yield results, split.finish(results)


class _Split:
    """One seed's rows. Scores are shared among budgets and models, and equal plans are trained once."""

    def __init__(self, settings: Settings, workspace: Workspace, dataset: Dataset | None) -> None:
        self.settings, self.workspace, self._dataset = settings, workspace, dataset
        self.folder = workspace.stages / f"seed {settings.data.seed}"
        self.trainer, self.journal = settings.trainer(self.folder), self.folder.with_suffix(".json")
        self.done: Record = json.loads(self.journal.read_bytes()) if self.journal.exists() else {}

    @property
    def dataset(self) -> Dataset:
        if self._dataset is None:
            with self.workspace.stage("read"):
                self._dataset = read(self.settings.sources, self.settings.data)
        return self._dataset

    def result(self, method: str, model: str, keep: str) -> Record:
        cell = f"{method} {model} {keep}"
        if cell not in self.done:
            rows = Budget.parse(keep).rows(self.dataset.layout, self.settings.model.columns)
            trainer = replace(self.trainer.within(model), model=replace(self.settings.model, model=model))
            plan, seconds = self._plan(method, rows, trainer)
            figures = self._trained(plan, trainer)
            identity = {"method": method, "model": model, "keep": keep, "seed": trainer.seed}
            self._note(cell, figures | identity | {"seconds": seconds + figures["seconds"]})
            logger.info("Seed %d, %s, %s at %s: test AUC %.4f.", trainer.seed, model, method, keep, figures["auc"])
        return self.done[cell]

    def finish(self, results: Sequence[Record]) -> list[Record]:
        """The paired differences. The seed's scores and predictions are not needed after them."""

        def outcomes(result: Record) -> Outcomes:
            test = self.dataset.test
            return Outcomes(np.load(self.folder / result["logits"]), test.labels, test.weights)

        if "differences" not in self.done:
            pairs = compared_pairs(results)
            self._note("differences", [paired_difference(*pair, *map(outcomes, pair)) for pair in pairs])
        shutil.rmtree(self.folder, ignore_errors=True)
        return self.done["differences"]

    def _plan(self, method: str, rows: int, trainer: Trainer) -> tuple[Plan, float]:
        """The plan, and the seconds that its scores took when they were first computed."""
        layout = self.dataset.layout
        if method == FULL:
            return Plan(layout, layout.value_mask(), layout.hashed), 0.0
        scorer = trainer if METHODS[method].uses_backbone else self.trainer
        name, started = f"seconds of {method} in {scorer.folder and scorer.folder.name}", time.perf_counter()
        with self.workspace.stage("score"):
            scores = score(self.dataset, replace(self.settings.scoring, method=method), scorer)
            if name not in self.done:
                self._note(name, time.perf_counter() - started)
            return Ranking(self.dataset, scores, trainer=self.trainer.within(method)).plan(rows), self.done[name]

    def _trained(self, plan: Plan, trainer: Trainer) -> Record:
        name = f"model {xxhash.xxh3_64_hexdigest(plan.kept.tobytes() + np.array(plan.hashed).tobytes())}"
        key = f"{trainer.model.model} {name}"
        if key not in self.done:
            started, smaller = time.perf_counter(), plan.apply(self.dataset)
            with self.workspace.stage("train"):
                model = trainer.fit(smaller, name).model
            seconds = time.perf_counter() - started
            with self.workspace.stage("evaluate"):
                outcomes = evaluate(model, smaller.test, trainer.device)
                figures = measuring.quality(outcomes, smaller.test.groups)
            with replacing(self.folder / f"{key}.npy") as partial, partial.open("wb") as file:
                np.save(file, outcomes.logits)
            values = candidate_values(self.dataset).with_columns(kept=plan.kept[plan.source.value_mask()])
            sizes = measuring.table_sizes(values, plan.layout, trainer.model.columns, model)
            figures |= {
                "values": sizes["values"]["kept"] + sizes["values"]["hashed"],
                "parameters": model.parameter_count,
                "bytes": sizes["bytes"]["selected"],
                "fields": measuring.field_figures(self.dataset, plan.kept, values, plan.layout),
                "seconds": seconds,
                "logits": f"{key}.npy",
            }
            self._note(key, figures)
            trainer.stage(name).remove()
        return self.done[key]

    def _note(self, key: str, value: Any) -> None:
        self.done[key] = value
        with replacing(self.journal) as partial:
            partial.write_text(json.dumps(self.done), encoding="utf-8")


def _publish(
    dataset: Dataset,
    by_seed: Sequence[list[Record]],
    differences: Sequence[list[Record]],
    settings: Settings,
    workspace: Workspace,
) -> None:
    assert dataset.folder is not None
    results = [result for own in by_seed for result in own]
    is_redrawn = Schema.load(dataset.folder / SCHEMA).split == "random" and settings.data.test is None
    overlap = len(dataset.test) / (len(dataset.train) + len(dataset.valid) + len(dataset.test)) if is_redrawn else 1.0
    columns = [*COLUMNS, *(["group_auc"] if "group_auc" in results[0] else [])]
    record = {
        "kind": "compare",
        "settings": workspace.settings,
        "versions": versions(),
        "fingerprint": dataset.fingerprint,
        **measuring.split_sizes(dataset),
        **summarise(by_seed, differences, overlap),
        "seconds": workspace.seconds,
    }
    record["summary"] = comparison_sentence(record)
    with workspace.publishing(dataset.fingerprint) as draft:
        pl.DataFrame({name: [result[name] for result in results] for name in columns}).write_csv(draft / RESULTS)
        write_comparison_report(draft / REPORT, record, results)
        settings.write_config(draft, "compare", workspace.settings)
        seal(draft, record)
