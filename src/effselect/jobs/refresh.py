"""`select --previous`: yesterday's run, carried forward over today's rows."""

import logging
import math
from dataclasses import replace

import numpy as np
import polars as pl

from effselect import ranks
from effselect.errors import GateError, NotANumberError, require
from effselect.jobs import run_metrics
from effselect.jobs.table_job import RunContents, TableJob
from effselect.learners.built_in import BuiltInLearner
from effselect.options import Given, flag, picked
from effselect.reading.read import read, rows_digest
from effselect.reading.sources import inputs_by_split
from effselect.reading.splits.checks import ConstantTargetError
from effselect.refresh import history, table
from effselect.refresh.first_run import RefreshState
from effselect.refresh.inherited_options import FROZEN, is_timed, table_changes, with_inherited
from effselect.refresh.learned_rows import LearnedRows
from effselect.refresh.new_rows import Delivery
from effselect.refresh.options import RefreshOptions
from effselect.refresh.replacement import Decision, calibration_mask, judge
from effselect.refresh.shifts import unlearnable_shifts, unusable_target_shifts
from effselect.refresh.today import Today
from effselect.refresh.warm_start import bring_up_to_date, carried_model
from effselect.runs.gate_figures import JUDGED_ON, GateFigures, verdict_figures
from effselect.runs.inheriting import earlier_run, require_unchanged
from effselect.runs.json_form import to_json
from effselect.runs.record import EVIDENCE, SCORES, VOCABULARY, JsonObject
from effselect.runs.record_types import (
    RefreshRecord,
    SelectRecord,
)
from effselect.runs.run import Run
from effselect.selection.options import DEFAULT_MAX_AUC_DROP, SelectionOptions
from effselect.selection.verdict import Verdict

logger = logging.getLogger(__name__)

# Over three months of daily runs. Older rows are still recognised one by one, or by their times.
REMEMBERED_DIGESTS = 100


class RefreshJob(TableJob):
    kind = "select"

    def __init__(self, given: Given) -> None:
        self.previous = previous = _refreshable(given)
        options = with_inherited(given, previous)
        self.options, self.selection = picked(RefreshOptions, options), picked(SelectionOptions, options)
        super().__init__(options, **vars(self.selection), ageing=self.options.ageing, previous=str(previous.path))
        require_unchanged(FROZEN, self.recorded, previous, "--previous")

    def read(self) -> str:
        settings, schema = self.settings, self.previous.encoder.schema
        schema = replace(schema, split="time") if is_timed(self.previous) else schema
        # The schema knows the time column. Not naming it lets one day's rows, all of one date, split at random.
        try:
            self.dataset = read(settings.sources, replace(settings.data, time=None), schema, every_value=True)
        except NotANumberError as error:
            raise self._broken_day([f"{error.args[0]} Columns may be swapped."], "Mend the data.") from None
        except ConstantTargetError as error:
            days = history.history_of(self.previous, pl.read_parquet(self.previous.file(EVIDENCE), glob=False))
            if found := unusable_target_shifts(days, schema.task, error.head, error.targets):
                raise self._broken_day(found, "Mend the data: too little is left to learn from.") from None
            raise
        self.digest = rows_digest(self.dataset)
        return f"{self.dataset.fingerprint} after {self.previous.checksum}"

    def is_done(self) -> bool:
        """Also where the command is repeated with --out as --previous, which by now is its own result."""
        earlier = self.previous.typed_record
        is_repeat = earlier.days[-1] == self.digest and self.recorded == earlier.settings
        return ranks.on_first(lambda: is_repeat and self.workspace.out == self.previous.path) or super().is_done()

    def check(self) -> None:
        require(
            self.digest not in self.previous.typed_record.days,
            f"{self.previous.path} has learned from these rows already. Give newer ones.",
        )

    def resume_key(self) -> JsonObject:
        return super().resume_key() | {"accept": self.options.accept_shift}

    def compute(self) -> RunContents:
        previous, options, settings, stage = self.previous, self.options, self.settings, self.workspace.stage
        with stage("read"):
            learned = LearnedRows.of(previous)
            earliest = learned.earliest_time(in_seconds=previous.schema.time_format is not None)
            delivery = Delivery.of(self.dataset, inputs_by_split(settings.sources, settings.data))
            delivery, left_out = delivery.without(
                learned, -math.inf if options.accept_shift else earliest, self.trainer.seed
            )
            self.dataset, learned = delivery.dataset, learned.after(delivery.keys, delivery.times)
        with stage("score"):
            today = Today(self.dataset, previous, self.trainer)
            days, shifts = today.inspected(set(settings.data.allow_leak))
            ranks.on_first(lambda: self._refuse_unless_accepted(shifts, days))
            ledger = today.ledger(options.ageing)
            values = table.scored_candidates(
                ledger, previous.layout, settings.data.min_count, self.dataset.train.targets
            )
            values = table.with_next_rows(values, previous.layout, self.selection, settings.model.columns)
        values, trained, evaluation, gate = self._updated(today, values, has_shifted=bool(shifts))
        kept, state = table.kept_values(values), RefreshState(history.recorded(days), ledger.drop("row"), learned)
        scores = values.select("field", "value", "count", "score", kept=pl.col("next_row") > 0)
        common = self.table_record(trained.row_map, scores, trained.model, evaluation)
        record = RefreshRecord(
            **vars(replace(common, days=[*previous.typed_record.days, self.digest][-REMEMBERED_DIGESTS:])),
            gate=gate,
            changes=table.changes(kept, common.layout, previous.layout, len(previous.vocabulary)),
            history=state.history,
            deliveries=learned.deliveries,
            left_out_rows=left_out,
            accepted_shifts=shifts,
        )
        files = {SCORES: scores, VOCABULARY: table.vocabulary_of(kept)}
        return RunContents(record, trained.model, files | state.parquet_files())

    def _refuse_unless_accepted(self, shifts: list[str], days: list[history.Day]) -> None:
        """`days` end with today."""
        if shifts and (too_far := unlearnable_shifts(days[-1], days[:-1], self.dataset.task)):
            raise self._broken_day(
                shifts + too_far,
                "Mend the data. If the change is real, start afresh without --previous: "
                "a refresh cannot follow it, even with --accept-shift.",
            )
        if shifts and not self.options.accept_shift:
            raise self._broken_day(shifts, "Mend the data, or add --accept-shift if the change is real.")
        if shifts:
            logger.warning("Accepting that today's rows differ from the run's history.%s", _listed(shifts))

    def _broken_day(self, shifts: list[str], fix: str) -> GateError:
        return GateError(
            f"Today's rows differ from the history of {self.previous.path}, and nothing was written."
            f"{_listed(shifts)}\n{fix}",
            {"shifts": shifts},
        )

    def _updated(
        self, today: Today, values: pl.DataFrame, *, has_shifted: bool
    ) -> tuple[pl.DataFrame, BuiltInLearner, run_metrics.Evaluation, GateFigures]:
        """The model on the next table if it proves no worse, or else the previous model on its own table.

        It comes with `values`, whose `next_row` is then that table's.
        """
        previous, dataset = self.previous, today.dataset
        layout, kept = table.next_layout(values, previous.layout), table.kept_values(values)
        row_map = today.row_map(table.vocabulary_of(kept), layout)
        calibrating = calibration_mask(today.dataset.valid, self.trainer.seed)
        with self.workspace.stage("retrain"):
            ids = layout.starts[kept["vocabulary"].to_numpy()] + kept["next_row"].to_numpy()
            model = carried_model(today.old.model, layout, ids, kept["row"].to_numpy())
            rows = replace(dataset, valid=dataset.valid.subset(np.flatnonzero(calibrating)))
            trained = bring_up_to_date(
                BuiltInLearner(model, row_map, rows, self.trainer), ids, kept, self.options.ageing
            )
        with self.workspace.stage("evaluate"):
            before = run_metrics.held_out(today.old, dataset)
            after = run_metrics.held_out(trained, dataset)
            limit = self.selection.max_auc_drop
            limit = DEFAULT_MAX_AUC_DROP if limit is None else limit
            # Processors may round differently, and all ranks must decide alike.
            decision, verdict = ranks.on_first(
                lambda: judge(
                    before.valid.heads, after.valid.heads, calibrating, len(kept), limit, has_shifted=has_shifted
                )
            )
            gate = self._gate(decision, verdict)
            if decision == "keep":
                values = values.with_columns(next_row="row")
                trained, after = replace(today.old, history=trained.history), before
            evaluation = run_metrics.evaluation_of(trained, dataset, {"selected": after, "previous": before})
        return values, trained, evaluation, gate

    def _gate(self, decision: Decision, verdict: Verdict) -> GateFigures:
        # A refresh has a rule of its own, which the verdict's words do not describe.
        figures = replace(verdict_figures(verdict), passed=decision == "replace", reason=verdict.changes, missed=None)
        gate = GateFigures(**vars(figures), judged_on=JUDGED_ON, trials=[figures])
        if decision == "fail":
            raise GateError(
                f"On the held-out rows the refreshed model is worse than that of {self.previous.path}, and nothing "
                f"was written: {verdict.changes}. Check today's data, keep more, or raise --max-auc-drop.",
                {"gate": to_json(gate)},
            )
        if decision == "keep" and (asked := table_changes(self.recorded, self.previous)):
            raise GateError(
                f"{flag(asked[0])} asks for another table, but the held-out rows do not show that its "
                f"model is no worse than that of {self.previous.path}, and nothing was written: {verdict.changes}. "
                "Give more rows, leave the option out, or raise --max-auc-drop.",
                {"gate": to_json(gate)},
            )
        return gate


def _listed(sentences: list[str]) -> str:
    return "".join(f"\n- {sentence}" for sentence in sentences)


def _refreshable(given: Given) -> Run:
    previous = earlier_run(given["previous"], "--previous", given.get("device", "auto"))
    require(
        isinstance(previous.typed_record, SelectRecord),
        f"--previous {previous.path} was written by interactions, whose runs cannot be refreshed. Search again.",
    )
    require(
        previous.has(EVIDENCE), f"--previous {previous.path} has no model to carry on. Make it without --no-retrain."
    )
    return previous
