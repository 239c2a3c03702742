"""`select --previous`: yesterday's run, carried forward over today's rows."""

import logging
import math
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from effselect import ranks
from effselect.dataset import Dataset, Layout
from effselect.dataset.folds import stratified_parts
from effselect.errors import GateError, require
from effselect.jobs import measuring
from effselect.jobs.inheriting import ROLES, require_unchanged
from effselect.jobs.publishing import Selection, publish
from effselect.jobs.settings import Settings, picked, versions
from effselect.reading.read import input_files, read, rows_digest
from effselect.refresh.evidence import Evidence
from effselect.refresh.joint_effects import joint_pulls
from effselect.refresh.ledger import day_ledger, evidence_in, merged, per_id, vocabulary_numbers
from effselect.refresh.turnover import next_kept, next_rows
from effselect.refresh.warm_start import bring_up_to_date, carried_model
from effselect.runs.record import EVIDENCE, Record
from effselect.runs.run import Run
from effselect.runs.values import named_values
from effselect.runs.workspace import Workspace, claim
from effselect.scoring.loss_terms import loss_terms
from effselect.selection.budget import Budget
from effselect.selection.options import DEFAULT_MAX_AUC_DROP, SelectionOptions
from effselect.selection.verdict import Verdict
from effselect.training.evaluation import evaluate
from effselect.training.metrics import Outcomes
from effselect.training.trainer import Trained

logger = logging.getLogger(__name__)

DEFAULT_AGEING = 0.98
REMEMBERED_DAYS = 100
# The gate runs every day, so it may fail a sound refresh only rarely.
FALSE_ALARMS = 0.01
FROZEN = (*ROLES, "model", "dim", "hidden", "method", "profile")
NOT_INHERITED = ("previous", "refit", "show_values", "device", "precision", "batch_size", "split")


def refresh(out: Path, given: Mapping[str, Any]) -> Run:
    """Options that are not given are yesterday's."""
    previous = Run(given["previous"], device=given.get("device", "auto"))
    ranks.require_same({"its copy of the --previous run": previous.checksum})
    require(
        previous.record["kind"] == "select",
        f"--previous {previous.path} was written by interactions, whose runs cannot be refreshed. Search again.",
    )
    require(
        EVIDENCE in previous.record["files"],
        f"--previous {previous.path} has no model to carry on. Make it without --no-retrain.",
    )
    earlier = previous.record["settings"]
    options = {name: value for name, value in earlier.items() if name not in NOT_INHERITED and value is not None}
    budget, values = Budget.parse(options["keep"]) if "keep" in options else None, previous.record["values"]
    if budget is None or (budget.unit == "share" and budget.amount < 1):
        # A share would grow with the candidates, which pile up from day to day.
        options["keep"] = str(max(values["kept"] + values["hashed"], 1))
    options = {"ageing": DEFAULT_AGEING} | options | dict(given)
    settings, selection = Settings.of(options), picked(SelectionOptions, options)
    require(selection.retrain and not selection.refit, "--previous goes with neither --no-retrain nor --refit.")
    require(0 < options["ageing"] <= 1, f"--ageing is {options['ageing']}; give a share above 0, up to 1.")
    own = {
        "show_values": options.get("show_values", False),
        "ageing": options["ageing"],
        "previous": str(previous.path),
    }
    recorded = settings.recorded("select", **asdict(selection), **own)
    require_unchanged(FROZEN, recorded, previous, "--previous")
    with claim(
        out, "select", recorded, input_files(settings.sources, settings.data), overwrite=settings.overwrite
    ) as workspace:
        with workspace.stage("read"):
            # The schema knows the time column. Not naming it lets one day's rows, all of one date, split at random.
            dataset = read(settings.sources, replace(settings.data, time=None), previous.schema, every_value=True)
        days, today = previous.record["days"], rows_digest(dataset)
        fingerprint = f"{dataset.fingerprint} after {previous.checksum}"
        is_repeated = ranks.on_first(
            lambda: workspace.out == previous.path and days[-1] == today and recorded == earlier
        )
        if is_repeated or workspace.holds(fingerprint):
            logger.info("%s already holds this run.", out)
        else:
            require(
                today not in days,
                f"{previous.path} has learned from these rows already. Give newer ones.",
            )
            workspace.resume({"fingerprint": fingerprint, "versions": versions()})
            day = _Day(dataset, previous, settings, selection, workspace).run(options["ageing"])
            day.figures["days"] = [*days, today][-REMEMBERED_DAYS:]
            publish(day, settings, workspace, fingerprint)
        return Run(workspace.published(), device=settings.device)


class _Day:
    def __init__(
        self, dataset: Dataset, previous: Run, settings: Settings, selection: SelectionOptions, workspace: Workspace
    ) -> None:
        self.dataset, self.previous, self.settings = dataset, previous, settings
        self.selection, self.workspace = selection, workspace
        self.trainer = settings.trainer(workspace.stages)
        self.old_model = previous.predictor.model

    def run(self, ageing: float) -> Selection:
        previous, stage = self.previous, self.workspace.stage
        with stage("score"):
            had_row, to_old = self._ids_under(previous.vocabulary, previous.layout)
            old = self.dataset.remapped(previous.layout, to_old)
            earlier = pl.read_parquet(previous.file(EVIDENCE), glob=False)
            today = day_ledger(self.dataset, self._evidence(earlier, old, had_row, to_old, ageing))
            ledger = merged(earlier, today, previous.vocabulary, ageing)
            values = self._chosen(ledger)
            kept = values.filter(pl.col("next_row") > 0).sort("vocabulary", "next_row")
            vocabulary = kept.select("field", "value", row="next_row")
            layout = _layout_of(values, previous.layout)
            has_row, to_new = self._ids_under(vocabulary, layout)
        new = self.dataset.remapped(layout, to_new)
        calibrating, judging = next(stratified_parts(self.dataset.valid, 2, self.trainer.seed))
        with stage("retrain"):
            trained = self._carried_on(replace(self.dataset, valid=calibrating).remapped(layout, to_new), kept, ageing)
        with stage("evaluate"):
            judged = replace(self.dataset, valid=judging)
            before = evaluate(self.old_model, judged.remapped(previous.layout, to_old).valid, self.trainer.device)
            after = evaluate(trained.model, judged.remapped(layout, to_new).valid, self.trainer.device)
            figures = {"gate": self._gate(before, after, len(kept))}
            figures |= measuring.model_figures(trained, new, ("previous", self.old_model, old), self.trainer.device)
        stayed = int((kept["row"] > 0).sum())
        figures["changes"] = {
            "entered": len(kept) - stayed,
            "left": len(previous.vocabulary) - stayed,
            "free_rows": sum(layout.values) - len(kept),
            "returned_fields": [
                field.name
                for field in layout.fields
                if previous.layout.sizes[field.vocabulary] == 1 < layout.sizes[field.vocabulary]
            ],
        }
        return Selection(
            dataset=self.dataset,
            has_row=has_row,
            layout=layout,
            scores=values.select("field", "value", "count", "score", kept=pl.col("next_row") > 0),
            vocabulary=vocabulary,
            figures=figures,
            model=trained.model,
            tables={EVIDENCE: ledger.drop("row")},
        )

    def _ids_under(self, vocabulary: pl.DataFrame, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
        """For each of today's ids, whether the vocabulary gives it a row, and its id in that table."""
        rows = per_id(vocabulary, self.dataset, "row")
        return rows > 0, layout.ids_of(self.dataset.layout.vocabulary_of_ids(), rows, self.dataset.hashes)

    def _evidence(
        self, earlier: pl.DataFrame, old: Dataset, had_row: np.ndarray, to_old: np.ndarray, ageing: float
    ) -> Evidence:
        """Today's, per id. Yesterday's model has seen none of these rows, so nothing in it is memorised."""
        dataset, layout, device = self.dataset, self.dataset.layout, self.trainer.device
        terms = loss_terms(self.old_model, dataset.train, device, remap=to_old)
        variances = evidence_in(earlier).variances(vocabulary_numbers(earlier, layout), len(layout.sizes))
        pulls = joint_pulls(
            dataset,
            evaluate(self.old_model, old.train, device, rough=True).logits,
            terms.change / np.maximum(terms.curvature, 1e-12) * had_row,
            had_row,
            ageing * per_id(earlier, dataset, "pull").astype(float),
            ageing * per_id(earlier, dataset, "curvature") + np.repeat(1 / variances, layout.sizes),
        )
        return replace(Evidence.of_day(dataset, terms, had_row), pull=pulls)

    def _chosen(self, ledger: pl.DataFrame) -> pl.DataFrame:
        """The candidates, with their `score` and `next_row`."""
        layout, selection = self.previous.layout, self.selection
        numbers = vocabulary_numbers(ledger, layout)
        effect, worth = evidence_in(ledger).effect_and_worth(numbers, ledger["row"].to_numpy() > 0)
        values = ledger.with_columns(
            vocabulary=numbers, effect=effect, score=worth / (2 * len(self.dataset.train))
        ).filter((pl.col("occurrences").round() >= self.settings.data.min_count) | (pl.col("row") > 0))
        values = values.with_columns(named=named_values(values, layout, selection.always_keep))
        place = pl.struct(~pl.col("named"), pl.col("row") == 0, -pl.col("score")).rank("ordinal").over("field")
        required = values.select(pl.col("named") | (place <= selection.min_per_field)).to_series().to_numpy()
        assert selection.keep is not None
        budget, vocabulary, rows = (
            Budget.parse(selection.keep),
            values["vocabulary"].to_numpy(),
            values["row"].to_numpy(),
        )
        candidates = replace(layout, values=tuple(np.bincount(vocabulary, minlength=len(layout.values)).tolist()))
        size = budget.rows(candidates, self.settings.model.columns) - sum(layout.hashed)
        kept = next_kept(values["score"].to_numpy(), rows, required, max(size, int(required.sum())))
        most_rows = size if budget.unit == "bytes" else math.inf
        values = values.with_columns(next_row=next_rows(kept, rows, vocabulary, most_rows))
        require(
            sum(_layout_of(values, layout).values) <= most_rows,
            f"The values that stay keep their rows, and those do not fit --keep {budget.text}. "
            "Start afresh without --previous.",
        )
        return values

    def _carried_on(self, dataset: Dataset, kept: pl.DataFrame, ageing: float) -> Trained:
        ids = dataset.layout.starts[kept["vocabulary"].to_numpy()] + kept["next_row"].to_numpy()
        model = carried_model(self.old_model, dataset.layout, ids, kept["row"].to_numpy())
        return bring_up_to_date(model, dataset, ids, kept, self.trainer, ageing)

    def _gate(self, before: Outcomes, after: Outcomes, rows: int) -> Record:
        """Two days' models are usually about equal, so only a loss that is clear fails."""
        limit = self.selection.max_auc_drop
        verdict = Verdict.of(rows, [(before, after)], DEFAULT_MAX_AUC_DROP if limit is None else limit)
        if verdict.confidence < FALSE_ALARMS:
            raise GateError(
                f"On today's held-out rows the refreshed model is worse than that of {self.previous.path}, and nothing "
                f"was written: {verdict}. Check today's data, keep more, or raise --max-auc-drop."
            )
        figures = measuring.verdict_figures(verdict) | {"passed": True}
        return figures | {"judged_on": "validation rows", "trials": [figures]}


def _layout_of(values: pl.DataFrame, earlier: Layout) -> Layout:
    """Each vocabulary reaches to its last `next_row` in use."""
    lengths = dict(values.group_by("field").agg(pl.col("next_row").max()).rows())
    return replace(earlier, values=tuple(lengths.get(name, 0) for name in earlier.vocabularies))
