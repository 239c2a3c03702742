"""Training and measuring a comparison's cells on one seed's split."""

import json
import logging
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xxhash

from effselect.dataset import Dataset, RowMap
from effselect.dataset.metrics import Predictions
from effselect.experiments.differences import compared_pairs, paired_differences
from effselect.experiments.grid import FULL, Cell, variant
from effselect.files import replacing
from effselect.jobs import run_metrics
from effselect.jobs.head_metrics import quality
from effselect.jobs.settings import Settings
from effselect.learners.built_in import BuiltInLearner
from effselect.reading.read import read
from effselect.runs.comparison_figures import heads_of
from effselect.runs.figures import Quality
from effselect.runs.json_form import to_json
from effselect.runs.record import JsonObject
from effselect.runs.values import candidate_values
from effselect.runs.wording import for_head
from effselect.runs.workspace import Workspace
from effselect.scoring.methods import METHODS, WHOLE_TABLE_METHODS, score
from effselect.scoring.options import ScoringOptions
from effselect.scoring.protocol import Scores
from effselect.selection.budget import Budget
from effselect.selection.ranking import Ranking
from effselect.selection.retraining import better_plan, retrained
from effselect.training.trainer import Trainer

logger = logging.getLogger(__name__)


class Trials:
    """Scores are shared among budgets and models, and equal plans are trained once. Each cell is charged in full."""

    def __init__(self, settings: Settings, workspace: Workspace, dataset: Dataset | None) -> None:
        self.settings, self.workspace, self._dataset = settings, workspace, dataset
        self.folder = workspace.stages / f"seed {settings.data.seed}"
        self.trainer, self.journal = settings.trainer(self.folder), self.folder.with_suffix(".json")
        self.done: JsonObject = json.loads(self.journal.read_bytes()) if self.journal.exists() else {}

    @property
    def dataset(self) -> Dataset:
        if self._dataset is None:
            with self.workspace.stage("read"):
                self._dataset = read(self.settings.sources, self.settings.data)
        return self._dataset

    def result(self, cell: Cell) -> JsonObject:
        key = " ".join(cell)
        if key not in self.done:
            trainer = replace(self.trainer.within(cell.model), model=replace(self.settings.model, model=cell.model))
            rows = Budget.parse(cell.keep).rows(self.dataset.layout, trainer.model.columns)
            figures, scoring_seconds = self._figures(variant(cell.method, self.settings.scoring), rows, trainer)
            seconds = {"scoring_seconds": scoring_seconds, "seconds": scoring_seconds + figures["seconds"]}
            self._note(key, figures | cell._asdict() | {"seed": trainer.seed, "budget": rows} | seconds)
            method, model, keep = cell
            measured = _test_text(figures)
            logger.info("Seed %d, %s, %s at %s: test %s.", self.trainer.seed, model, method, keep, measured)
        return self.done[key]

    def finish(self, results: Sequence[JsonObject]) -> list[JsonObject]:
        """The paired differences. The seed's scores and predictions are not needed after them."""

        def predictions(result: JsonObject) -> Predictions:
            return Predictions(np.load(self.folder / result["outputs"]), self.dataset.test.targets)

        if "differences" not in self.done:
            by_pair = (paired_differences(*pair, *map(predictions, pair)) for pair in compared_pairs(results))
            self._note("differences", [difference for of_pair in by_pair for difference in of_pair])
        shutil.rmtree(self.folder, ignore_errors=True)
        return self.done["differences"]

    def _figures(self, options: ScoringOptions, rows: int, trainer: Trainer) -> tuple[JsonObject, float]:
        """The trained model's, and the seconds that its scores took."""
        dataset, full = self.dataset, RowMap.full(self.dataset.layout)
        if options.method == FULL:
            return self._trained(
                full, "", trainer, lambda _: BuiltInLearner.trained(dataset, trainer, "full model")
            ), 0.0
        if method := WHOLE_TABLE_METHODS.get(options.method):

            def fit(_: str) -> BuiltInLearner:
                trained = method.train(dataset, trainer, options, rows / dataset.candidates)
                return BuiltInLearner(trained.model, full, dataset, trainer, trained.history)

            return self._trained(full, f"{options} {rows}", trainer, fit), 0.0

        def planned() -> tuple[Scores, RowMap]:
            scores = score(dataset, options, trainer if METHODS[options.method].uses_backbone else self.trainer)
            ranking = Ranking(dataset, scores, field_rule=options.field_rule or "paper")
            return scores, better_plan(ranking, rows, dataset, self.trainer.within(str(options)))

        with self.workspace.stage("score"):
            (scores, row_map), seconds = trainer.checkpoints.timed(planned)
        origin = str(options) if scores.start else ""
        return self._trained(row_map, origin, trainer, partial(retrained, row_map, scores, dataset, trainer)), seconds

    def _trained(
        self, row_map: RowMap, origin: str, trainer: Trainer, fit: Callable[[str], BuiltInLearner]
    ) -> JsonObject:
        """`origin` tells apart models of one row map that were not simply trained anew."""
        identity = b"".join(array.tobytes() for array in row_map.arrays().values()) + origin.encode()
        name = f"model {xxhash.xxh3_64_hexdigest(identity)}"
        key, test = f"{trainer.model.model} {name}", self.dataset.test
        if key not in self.done:
            with self.workspace.stage("train"):
                learner, seconds = trainer.checkpoints.timed(lambda: fit(name))
            with self.workspace.stage("evaluate"):
                predictions = learner.predict(test)
                figures = to_json(quality(predictions, test.groups))
                _add_validation(figures, learner)
            with replacing(self.folder / f"{key}.npy") as draft, draft.open("wb") as file:
                np.save(file, predictions.outputs)
            values = candidate_values(self.dataset).with_columns(kept=row_map.kept[row_map.source.value_mask()])
            sizes = run_metrics.table_bytes(values, row_map.layout, trainer.model.columns, learner.model)
            figures |= {
                "values": row_map.size,
                "parameters": learner.model.parameter_count,
                "bytes": to_json(sizes["selected"]),
                "fields": to_json(run_metrics.field_usage(self.dataset, row_map, values, trainer.model.columns)),
                "seconds": seconds,
                "outputs": f"{key}.npy",
            }
            self._note(key, figures)
            trainer.checkpoints.remove(name)
        return self.done[key]

    def _note(self, key: str, value: Any) -> None:
        self.done[key] = value
        with replacing(self.journal) as draft:
            draft.write_text(json.dumps(self.done), encoding="utf-8")


def _add_validation(figures: JsonObject, learner: BuiltInLearner) -> None:
    """Add each head's `valid_auc` or `valid_mse` to its test figures."""
    if learner.dataset.task.is_one_label:
        figures["valid_auc"] = learner.history.best.auc
        return
    for name, valid in quality(learner.predict(learner.dataset.valid), None).heads.items():
        measured = {"valid_auc": valid.auc} if isinstance(valid, Quality) else {"valid_mse": valid.mse}
        figures["heads"][name] |= measured


def _test_text(figures: JsonObject) -> str:
    return ", ".join(
        (f"AUC {head['auc']:.4f}" if "auc" in head else f"MSE {head['mse']:.5g}") + for_head(name)
        for name, head in heads_of(figures).items()
    )
