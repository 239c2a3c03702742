"""`interactions`: from a click log to a small model of the field combinations that matter."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from effselect import ranks
from effselect.dataset import Dataset, Layout, RowMap
from effselect.errors import look_up, require
from effselect.jobs import measuring
from effselect.jobs.config import absolute_sources, with_config
from effselect.jobs.grid import listed
from effselect.jobs.inheriting import ROLES, require_unchanged
from effselect.jobs.publishing import Selection, publish
from effselect.jobs.select import require_candidates
from effselect.jobs.settings import Settings, in_folder, picked, versions
from effselect.learners.built_in import BuiltInLearner
from effselect.models.backbones import BACKBONES
from effselect.profit.choosing import choose
from effselect.profit.options import InteractionOptions
from effselect.profit.priority import correlation, relative_ranks
from effselect.profit.ranking import Ranked
from effselect.profit.search import search
from effselect.reading.options import Data
from effselect.reading.read import input_files, read, rows_digest
from effselect.reading.sources import inputs_by_split
from effselect.refresh.ledger import per_id
from effselect.runs.inputs import named_sources
from effselect.runs.record import INTERACTIONS
from effselect.runs.run import Run
from effselect.runs.values import candidate_values, scores_table, vocabulary_table
from effselect.runs.workspace import Workspace, claim

logger = logging.getLogger(__name__)

DEFAULT_BASELINES = ("dcn", "deepfm")
INHERITED = (*ROLES, "split", "min_count", "encoding", "separator", "quoting", "decimal", "time_format", "seed")


def interactions(data: Data = None, *, config: str | os.PathLike[str] | None = None, **options: Any) -> Run:
    """Search for the combinations of fields that matter, train a model on those alone, and return the run.

    `data` and the options are as for `select`. `run.interactions` holds the ranking.
    """
    options = with_config("interactions", options | {"data": data}, config)
    source = Run(options["vocabulary"], device="cpu") if "vocabulary" in options else None
    ranks.require_same({"its copy of the --vocabulary run": source and source.checksum})
    if source:
        options = _inherited(source, options) | options
    settings, own = Settings.of(options), picked(InteractionOptions, options)
    baselines = _baselines(options.get("baselines", DEFAULT_BASELINES))
    recorded = settings.recorded(
        "interactions", **asdict(own), baselines=baselines or ["none"], vocabulary=source and str(source.path)
    )
    reading = settings.data
    if source:
        require_unchanged([*ROLES, "split", "min_count"], recorded, source, "--vocabulary")
        # Under another split, the test rows would be among those whose labels chose the vocabulary.
        reading = replace(reading, seed=source.split_seed)

    def run_at(out: Path) -> Run:
        inputs = [*input_files(settings.sources, reading), *([source.path] if source else [])]
        with claim(out, "interactions", recorded, inputs, overwrite=settings.overwrite) as workspace:
            with workspace.stage("read"):
                dataset = read(settings.sources, reading, source.schema if source else None)
            fingerprint = f"{dataset.fingerprint} under {source.checksum}" if source else dataset.fingerprint
            if workspace.holds(fingerprint):
                logger.info("%s already holds this run.", out)
            else:
                require_candidates(dataset)
                _require_enough_fields(len(dataset.layout.fields), own)
                has_own_test = "test" in inputs_by_split(settings.sources, reading)
                may_overlap = source is not None and not has_own_test and _may_overlap(dataset, source)
                workspace.resume({"fingerprint": fingerprint, "versions": versions()})
                found = _found(dataset, source, settings, own, baselines, workspace)
                found.figures.update(split_seed=reading.seed, may_overlap=may_overlap)
                publish(found, settings, workspace, fingerprint)
            return Run(workspace.published(), device=settings.device)

    return in_folder(options.get("out"), run_at)


def _inherited(source: Run, given: Mapping[str, Any]) -> dict[str, Any]:
    """On the run's own DATA, also its validation and test files: rows cut from DATA have chosen its vocabulary."""
    options = {name: value for name in INHERITED if (value := source.record["settings"][name]) is not None}
    stored = named_sources(source.snapshot)
    return options | stored if "data" in stored and stored["data"] == absolute_sources(given.get("data")) else options


def _may_overlap(dataset: Dataset, source: Run) -> bool:
    """Whether test rows cut from DATA may have chosen the vocabulary. Where they surely have, they are refused."""
    days, rows = source.record["days"], rows_digest(dataset)
    is_same_data = rows_digest(dataset, of_data=True) == source.record.get("data_digest")
    if is_same_data and rows == days[-1]:
        return False
    require(
        not is_same_data and rows not in days,
        f"The vocabulary of {source.path} was chosen on these rows under another split, so no test rows can be cut "
        "from them. Give the --valid and --test that it was made with, or other rows as --test.",
    )
    return True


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


def _found(
    dataset: Dataset,
    source: Run | None,
    settings: Settings,
    options: InteractionOptions,
    baselines: Sequence[str],
    workspace: Workspace,
) -> Selection:
    trainer, layout, stage = settings.trainer(workspace.stages), dataset.layout, workspace.stage
    row_map, scores = RowMap.full(layout), dataset.counts
    if source:
        values = candidate_values(dataset)
        row_map = RowMap.keeping(
            layout, per_id(source.vocabulary, values, layout, "row")["row"] > 0, source.layout.hashed
        )
        scores = per_id(source.scores, values, layout, "score")["score"]
    smaller = row_map.apply(dataset)
    with stage("interactions"):
        ranked, stages = search(smaller, trainer, options)
    with stage("retrain"):
        best, trials = choose(smaller, ranked[1:], trainer, options)
    with stage("baselines"):
        fixed = {
            name: BuiltInLearner.trained(
                dataset, replace(trainer, model=replace(settings.model, model=name)), f"full {name}"
            )
            for name in baselines
        }
    with stage("evaluate"):
        full = next(iter(fixed.values()), None)
        selected = BuiltInLearner(best.trained.model, row_map, dataset, trainer, best.trained.history)
        figures = measuring.model_figures(selected, full, dataset)
        figures["models"] = [
            measuring.serving_figures(*named) for named in ({"interactions": selected} | fixed).items()
        ]
    model, counts = best.trained.model, [len(ranked[0]) * (options.count(1) != 0), *best.counts]
    places = relative_ranks(ranked[1], ranked[2], len(layout.fields)) if len(ranked) > 2 else None
    figures["architecture"] = asdict(model.options)
    figures["interactions"] = {
        "kept": {str(order): count for order, count in enumerate(counts, 1)},
        "trials": [{"counts": own, "auc": check.auc, "logloss": check.logloss} for own, check in trials.items()],
        "search": [{"orders": orders, "curve": [asdict(own) for own in history.checks]} for orders, history in stages],
        "order_priority": places and correlation(*places),
    }
    table = scores_table(dataset, np.asarray(scores), row_map)
    return Selection(
        dataset=dataset,
        row_map=row_map,
        scores=table,
        vocabulary=vocabulary_table(table),
        figures=figures,
        model=model,
        full=full.model if full else None,
        tables={INTERACTIONS: _table(ranked, counts, layout, places[1] if places else None)},
    )


def _table(
    ranked: Sequence[Ranked], counts: Sequence[int], layout: Layout, of_triples: np.ndarray | None
) -> pl.DataFrame:
    names = [field.name for field in layout.fields]
    parts = (
        pl.DataFrame(
            {
                "order": np.full(len(own), order),
                "fields": [[names[field] for field in members] for members in own.sets.tolist()],
                "weight": own.weights,
                "score": own.scores,
                "kept": np.arange(len(own)) < count,
            }
        ).with_columns(triples_rank=pl.lit(of_triples if order == 2 else None, pl.Float64))
        for order, (own, count) in enumerate(zip(ranked, counts, strict=True), 1)
    )
    return pl.concat(parts)
