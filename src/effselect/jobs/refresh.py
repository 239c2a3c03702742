"""`select --previous`: yesterday's run, carried forward over today's rows."""

import logging
import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from effselect import ranks
from effselect.dataset import Dataset
from effselect.errors import GateError, require
from effselect.jobs import measuring
from effselect.jobs.publishing import Selection, publish
from effselect.jobs.refresh_options import RefreshOptions, is_timed
from effselect.jobs.settings import versions
from effselect.learners.built_in import BuiltInLearner
from effselect.reading.read import input_files, read, rows_digest
from effselect.reading.sources import inputs_by_split
from effselect.refresh import history, table
from effselect.refresh.learned_rows import LearnedRows
from effselect.refresh.new_rows import Delivery
from effselect.refresh.replacement import Decision, calibration_mask, judge
from effselect.refresh.today import Today
from effselect.refresh.warm_start import bring_up_to_date, carried_model
from effselect.runs.record import EVIDENCE, LEARNED, Record
from effselect.runs.run import Run
from effselect.runs.workspace import Workspace, claim
from effselect.selection.options import DEFAULT_MAX_AUC_DROP
from effselect.selection.verdict import Verdict

logger = logging.getLogger(__name__)

REMEMBERED_DIGESTS = 100


def refresh(out: Path, given: Mapping[str, Any]) -> Run:
    """Options that are not given are yesterday's."""
    previous = _refreshable(given)
    options = RefreshOptions.of(given, previous)
    settings, days = options.settings, previous.record["days"]
    inputs = input_files(settings.sources, settings.data)
    with claim(out, "select", options.recorded, inputs, overwrite=settings.overwrite) as workspace:
        with workspace.stage("read"):
            schema = previous.encoder.schema
            schema = replace(schema, split="time") if is_timed(previous) else schema
            # The schema knows the time column. Not naming it lets one day's rows, all of one date, split at random.
            dataset = read(settings.sources, replace(settings.data, time=None), schema, every_value=True)
        digest, fingerprint = rows_digest(dataset), f"{dataset.fingerprint} after {previous.checksum}"
        is_same_job = days[-1] == digest and options.recorded == previous.record["settings"]
        if ranks.on_first(lambda: is_same_job and workspace.out == previous.path) or workspace.holds(fingerprint):
            logger.info("%s already holds this run.", out)
        else:
            require(digest not in days, f"{previous.path} has learned from these rows already. Give newer ones.")
            workspace.resume({"fingerprint": fingerprint, "versions": versions(), "accept": options.accept_shift})
            selection = _Refresh(previous, options, workspace).run(dataset)
            selection.figures["days"] = [*days, digest][-REMEMBERED_DIGESTS:]
            publish(selection, settings, workspace, fingerprint)
        return Run(workspace.published(), device=settings.device)


def _refreshable(given: Mapping[str, Any]) -> Run:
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
    return previous


class _Refresh:
    def __init__(self, previous: Run, options: RefreshOptions, workspace: Workspace) -> None:
        self.previous, self.options, self.stage = previous, options, workspace.stage
        self.trainer = options.settings.trainer(workspace.stages)

    def run(self, dataset: Dataset) -> Selection:
        previous, options, settings = self.previous, self.options, self.options.settings
        with self.stage("read"):
            learned = LearnedRows.of(previous)
            earliest = learned.earliest_time(in_seconds=previous.schema.time_format is not None)
            delivery = Delivery.of(dataset, inputs_by_split(settings.sources, settings.data))
            delivery, left_out = delivery.without(
                learned, -math.inf if options.accept_shift else earliest, self.trainer.seed
            )
            learned = learned.after(delivery.keys, delivery.times)
        with self.stage("score"):
            today = Today(delivery.dataset, previous, self.trainer)
            days, shifts = today.inspected(set(settings.data.allow_leak))
            ranks.on_first(lambda: self._refuse_unless_accepted(shifts))
            ledger = today.ledger(options.ageing)
            values = table.scored_candidates(ledger, previous.layout, settings.data.min_count, len(today.dataset.train))
            values = table.with_next_rows(values, previous.layout, options.selection, settings.model.columns)
        selection = self._updated(today, values, has_shifted=bool(shifts))
        figures = {"history": history.recorded(days), "deliveries": learned.deliveries}
        return replace(
            selection,
            figures=selection.figures | figures | {"left_out_rows": left_out, "accepted_shifts": shifts},
            tables={EVIDENCE: ledger.drop("row"), LEARNED: learned.keys},
        )

    def _refuse_unless_accepted(self, shifts: list[str]) -> None:
        listed = "".join(f"\n- {shift}" for shift in shifts)
        if shifts and not self.options.accept_shift:
            raise GateError(
                f"Today's rows differ from the history of {self.previous.path}, and nothing was written.{listed}\n"
                "Mend the data, or add --accept-shift if the change is real."
            )
        if shifts:
            logger.warning("Accepting that today's rows differ from the run's history.%s", listed)

    def _updated(self, today: Today, values: pl.DataFrame, *, has_shifted: bool) -> Selection:
        """The model on the next table if it proves no worse, or else the previous model on its own."""
        previous, dataset = self.previous, today.dataset
        layout, kept = table.next_layout(values, previous.layout), table.kept_values(values)
        row_map = today.row_map(table.vocabulary_of(kept), layout)
        calibrating = calibration_mask(today.dataset.valid, self.trainer.seed)
        with self.stage("retrain"):
            ids = layout.starts[kept["vocabulary"].to_numpy()] + kept["next_row"].to_numpy()
            model = carried_model(today.old.model, layout, ids, kept["row"].to_numpy())
            rows = replace(dataset, valid=dataset.valid.subset(np.flatnonzero(calibrating)))
            trained = bring_up_to_date(
                BuiltInLearner(model, row_map, rows, self.trainer), ids, kept, self.options.ageing
            )
        with self.stage("evaluate"):
            before = measuring.held_out(today.old, dataset)
            after = measuring.held_out(trained, dataset)
            limit = self.options.selection.max_auc_drop
            limit = DEFAULT_MAX_AUC_DROP if limit is None else limit
            # Processors may round differently, and all ranks must decide alike.
            decision, verdict = ranks.on_first(
                lambda: judge(before.valid, after.valid, calibrating, len(kept), limit, has_shifted=has_shifted)
            )
            gate = self._gate(decision, verdict)
            if decision == "keep":
                values = values.with_columns(next_row="row")
                layout, kept = previous.layout, table.kept_values(values)
                trained, after = replace(today.old, history=trained.history), before
            figures = measuring.figures_of(trained, today.dataset, {"selected": after, "previous": before})
        changes = table.changes(kept, layout, previous.layout, len(previous.vocabulary))
        return Selection(
            dataset=today.dataset,
            row_map=trained.row_map,
            scores=values.select("field", "value", "count", "score", kept=pl.col("next_row") > 0),
            vocabulary=table.vocabulary_of(kept),
            figures=figures | {"gate": gate, "changes": changes},
            model=trained.model,
            tables={},
        )

    def _gate(self, decision: Decision, verdict: Verdict) -> Record:
        if decision == "fail":
            raise GateError(
                f"On the held-out rows the refreshed model is worse than that of {self.previous.path}, and nothing "
                f"was written: {verdict}. Check today's data, keep more, or raise --max-auc-drop."
            )
        if decision == "keep" and (asked := self.options.table_changes):
            raise GateError(
                f"--{asked[0].replace('_', '-')} asks for another table, but the held-out rows do not show that its "
                f"model is no worse than that of {self.previous.path}, and nothing was written: {verdict}. "
                "Give more rows, leave the option out, or raise --max-auc-drop."
            )
        figures = measuring.verdict_figures(verdict) | {"passed": decision == "replace"}
        return figures | {"judged_on": "validation rows", "trials": [figures]}
