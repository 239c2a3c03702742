"""Training and measuring a comparison's cells on one seed's split."""

import json
import logging
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import xxhash

from effselect.dataset import Dataset, Plan
from effselect.files import replacing
from effselect.jobs import measuring
from effselect.jobs.differences import compared_pairs, paired_difference
from effselect.jobs.grid import FULL, Cell, variant
from effselect.jobs.settings import Settings
from effselect.reading.read import read
from effselect.runs.record import Record
from effselect.runs.values import candidate_values
from effselect.runs.workspace import Workspace
from effselect.scoring.methods import METHODS, WHOLE_TABLE_METHODS, score
from effselect.scoring.options import ScoringOptions
from effselect.selection.budget import Budget
from effselect.selection.ranking import Ranking
from effselect.training.evaluation import evaluate
from effselect.training.metrics import Outcomes
from effselect.training.trainer import Trained, Trainer

logger = logging.getLogger(__name__)

T = TypeVar("T")


class Trials:
    """Scores are shared among budgets and models, and equal plans are trained once. Each cell is charged in full."""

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

    def result(self, cell: Cell) -> Record:
        key = " ".join(cell)
        if key not in self.done:
            trainer = replace(self.trainer.within(cell.model), model=replace(self.settings.model, model=cell.model))
            rows = Budget.parse(cell.keep).rows(self.dataset.layout, trainer.model.columns)
            figures, scoring_seconds = self._figures(variant(cell.method, self.settings.scoring), rows, trainer)
            seconds = {"scoring_seconds": scoring_seconds, "seconds": scoring_seconds + figures["seconds"]}
            self._note(key, figures | cell._asdict() | {"seed": trainer.seed, "budget": rows} | seconds)
            method, model, keep = cell
            logger.info("Seed %d, %s, %s at %s: test AUC %.4f.", self.trainer.seed, model, method, keep, figures["auc"])
        return self.done[key]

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

    def _figures(self, options: ScoringOptions, rows: int, trainer: Trainer) -> tuple[Record, float]:
        """The trained model's, and the seconds that its scores took."""
        dataset, layout = self.dataset, self.dataset.layout
        if options.method == FULL or options.method in WHOLE_TABLE_METHODS:
            plan, share = Plan(layout, layout.value_mask(), layout.hashed), rows / dataset.candidates
            if method := WHOLE_TABLE_METHODS.get(options.method):
                return self._trained(
                    plan, f"{options} {rows}", trainer, lambda _: method.train(dataset, trainer, options, share)
                ), 0.0
            return self._trained(plan, "", trainer, lambda _: trainer.fit(dataset, "full model")), 0.0
        with self.workspace.stage("score"):
            ranking, seconds = self._ranking(options, trainer)
            plan, planning = self._timed(lambda: ranking.plan(rows))
        origin = str(options) if ranking.scores.start else ""
        return self._trained(plan, origin, trainer, lambda name: ranking.fit(plan, trainer, name)), seconds + planning

    def _ranking(self, options: ScoringOptions, trainer: Trainer) -> tuple[Ranking, float]:
        uses_backbone = METHODS[options.method].uses_backbone
        scores, seconds = self._timed(lambda: score(self.dataset, options, trainer if uses_backbone else self.trainer))
        key = f"seconds of {options} for {trainer.model.model if uses_backbone else 'all'}"
        if key not in self.done:
            self._note(key, seconds)
        referee = self.trainer.within(str(options))
        return Ranking(self.dataset, scores, trainer=referee, field_rule=options.field_rule or "paper"), self.done[key]

    def _trained(self, plan: Plan, origin: str, trainer: Trainer, fit: Callable[[str], Trained]) -> Record:
        """`origin` tells apart models of one plan that were not simply trained anew."""
        identity = plan.kept.tobytes() + np.array(plan.hashed).tobytes() + origin.encode()
        name = f"model {xxhash.xxh3_64_hexdigest(identity)}"
        key = f"{trainer.model.model} {name}"
        if key not in self.done:
            with self.workspace.stage("train"):
                trained, seconds = self._timed(lambda: fit(name))
            model, smaller = trained.model, plan.apply(self.dataset)
            with self.workspace.stage("evaluate"):
                outcomes = evaluate(model, smaller.test, trainer.device)
                figures = measuring.quality(outcomes, smaller.test.groups)
            with replacing(self.folder / f"{key}.npy") as partial, partial.open("wb") as file:
                np.save(file, outcomes.logits)
            values = candidate_values(self.dataset).with_columns(kept=plan.kept[plan.source.value_mask()])
            sizes = measuring.table_sizes(values, plan.layout, trainer.model.columns, model)
            figures |= {
                "valid_auc": trained.history.best.auc,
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

    def _timed(self, work: Callable[[], T]) -> tuple[T, float]:
        """The seconds include those of stored trainings that the work used."""
        self.trainer.reused_seconds.clear()
        started = time.perf_counter()
        return work(), time.perf_counter() - started + sum(self.trainer.reused_seconds)

    def _note(self, key: str, value: Any) -> None:
        self.done[key] = value
        with replacing(self.journal) as partial:
            partial.write_text(json.dumps(self.done), encoding="utf-8")
