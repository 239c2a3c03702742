"""`interactions`: from a click log to a small model of the field combinations that matter."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import polars as pl

from effselect.dataset import Layout, RowMap
from effselect.errors import look_up, require
from effselect.jobs import run_metrics
from effselect.jobs.options import InteractionsArguments
from effselect.jobs.same_split import inherited_options, may_overlap
from effselect.jobs.signatures import takes
from effselect.jobs.table_job import RunContents, TableJob
from effselect.learners.built_in import BuiltInLearner
from effselect.models.backbones import BACKBONES
from effselect.options import Given, listed, picked
from effselect.profit.choosing import choose
from effselect.profit.options import InteractionOptions
from effselect.profit.priority import correlation, relative_ranks
from effselect.profit.ranking import Ranked
from effselect.profit.search import search
from effselect.reading.read import read
from effselect.reading.sources import inputs_by_split
from effselect.refresh.ledger import per_id
from effselect.runs.inheriting import ROLES, earlier_run, require_unchanged
from effselect.runs.record import INTERACTIONS, SCORES, VOCABULARY
from effselect.runs.record_types import (
    InteractionsRecord,
    SearchFigures,
)
from effselect.runs.run import Run
from effselect.runs.values import candidate_values, scores_table, vocabulary_table

logger = logging.getLogger(__name__)


@takes(InteractionsArguments)
def interactions(options: Given) -> Run:
    """Search for the combinations of fields that matter, train a model on those alone, and return the run.

    `data` and the options are as for `select`. `run.interactions` holds the ranking.
    """
    job = _InteractionsJob(options)
    return job.run(job.load)


class _InteractionsJob(TableJob):
    kind = "interactions"

    def __init__(self, options: Given) -> None:
        self.source = source = (
            earlier_run(options["vocabulary"], "--vocabulary", "cpu") if "vocabulary" in options else None
        )
        """The run whose vocabulary is used."""
        if source:
            options = inherited_options(source, options) | options
        self.options = picked(InteractionOptions, options)
        self.baselines = _baselines(options.get("baselines", InteractionsArguments.baselines))
        super().__init__(
            options, **vars(self.options), baselines=self.baselines or ["none"], vocabulary=source and str(source.path)
        )
        self.reading = self.settings.data
        if source:
            require_unchanged([*ROLES, "split", "min_count"], self.recorded, source, "--vocabulary")
            # Under another split, the test rows would be among those whose labels chose the vocabulary.
            self.reading = replace(self.reading, seed=source.split_seed)

    def inputs(self) -> list[Path]:
        return [*super().inputs(), *([self.source.path] if self.source else [])]

    def read(self) -> str:
        self.dataset = read(self.settings.sources, self.reading, self.source.schema if self.source else None)
        return self.dataset.fingerprint + (f" under {self.source.checksum}" if self.source else "")

    def check(self) -> None:
        super().check()
        self.require_one_label("Give one --label, and no --vocabulary run that has others.")
        _require_enough_fields(len(self.dataset.layout.fields), self.options)
        has_test_files = "test" in inputs_by_split(self.settings.sources, self.reading)
        self.may_overlap = self.source is not None and not has_test_files and may_overlap(self.dataset, self.source)

    def compute(self) -> RunContents:
        dataset, trainer, options, stage = self.dataset, self.trainer, self.options, self.workspace.stage
        row_map, scores = self._vocabulary()
        smaller = row_map.apply(dataset)
        with stage("interactions"):
            ranked, searches = search(smaller, trainer, options)
        with stage("retrain"):
            best, trials = choose(smaller, ranked[1:], trainer, options)
        with stage("baselines"):
            baselines = {
                name: BuiltInLearner.trained(
                    dataset, replace(trainer, model=replace(trainer.model, model=name)), f"full {name}"
                )
                for name in self.baselines
            }
        with stage("evaluate"):
            model, full = best.trained.model, next(iter(baselines.values()), None)
            selected = BuiltInLearner(model, row_map, dataset, trainer, best.trained.history)
            evaluation = run_metrics.evaluated(selected, full, dataset)
            models = [run_metrics.serving_figures(*named) for named in ({"interactions": selected} | baselines).items()]
        counts = [len(ranked[0]) * (options.count(1) != 0), *best.counts]
        places = relative_ranks(ranked[1], ranked[2], len(dataset.layout.fields)) if len(ranked) > 2 else None
        record = InteractionsRecord(
            **vars(self.table_record(row_map, scores, model, evaluation, full=full.model if full else None)),
            gate=None,
            models=models,
            architecture=asdict(model.options),
            interactions=SearchFigures(
                kept={str(order): count for order, count in enumerate(counts, 1)},
                trials=[
                    {"counts": tried, "auc": check.auc, "logloss": check.logloss} for tried, check in trials.items()
                ],
                search=[{"orders": orders, "curve": history.checks} for orders, history in searches],
                order_priority=correlation(*places) if places else None,
            ),
            split_seed=self.reading.seed,
            may_overlap=self.may_overlap,
        )
        ranking = _ranking_table(ranked, counts, dataset.layout, places[1] if places else None)
        return RunContents(record, model, {SCORES: scores, VOCABULARY: vocabulary_table(scores), INTERACTIONS: ranking})

    def _vocabulary(self) -> tuple[RowMap, pl.DataFrame]:
        """The values to use, and their scores: those of `--vocabulary`, or else all, by their counts."""
        dataset, layout, source = self.dataset, self.dataset.layout, self.source
        row_map, scores = RowMap.full(layout), dataset.counts
        if source:
            values = candidate_values(dataset)
            is_kept = per_id(source.vocabulary, values, layout, "row")["row"] > 0
            row_map = RowMap.keeping(layout, is_kept, source.layout.hashed)
            scores = per_id(source.scores, values, layout, "score")["score"]
        return row_map, scores_table(dataset, np.asarray(scores), row_map)


def _require_enough_fields(fields: int, options: InteractionOptions) -> None:
    require(fields > 1, "The data has one field, so nothing can interact. Give more.")
    require(
        any(options.count(order) != 0 for order in range(1, min(options.order, fields) + 1)),
        f"The data has {fields} fields, so --top and --keep-orders leave the model nothing. Keep a lower order.",
    )
    if fields < options.order:
        logger.info("The data has %d fields, so the search ends at that order.", fields)


def _baselines(texts: Sequence[str]) -> list[str]:
    names = listed(texts)
    if names == ["none"]:
        return []
    for name in names:
        look_up(BACKBONES, name, "model")
    return names


def _ranking_table(
    ranked: Sequence[Ranked], counts: Sequence[int], layout: Layout, of_triples: np.ndarray | None
) -> pl.DataFrame:
    names = [field.name for field in layout.fields]
    parts = (
        pl.DataFrame(
            {
                "order": np.full(len(of_order), order),
                "fields": [[names[field] for field in members] for members in of_order.sets.tolist()],
                "weight": of_order.weights,
                "score": of_order.scores,
                "kept": np.arange(len(of_order)) < count,
            }
        ).with_columns(triples_rank=pl.lit(of_triples if order == 2 else None, pl.Float64))
        for order, (of_order, count) in enumerate(zip(ranked, counts, strict=True), 1)
    )
    return pl.concat(parts)
