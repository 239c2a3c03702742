"""What the jobs with `--previous` have in common: the guards on a day's rows, and the model that learns them."""

import logging
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from effselect import ranks
from effselect.dataset import Layout
from effselect.errors import GateError, NotANumberError, require
from effselect.jobs import run_metrics
from effselect.jobs.table_job import TableJob
from effselect.learners.built_in import BuiltInLearner
from effselect.reading.read import read, rows_digest
from effselect.reading.sources import inputs_by_split
from effselect.reading.splits.checks import ConstantTargetError
from effselect.refresh import history, table
from effselect.refresh.first_run import RefreshState
from effselect.refresh.inherited_options import is_timed
from effselect.refresh.learned_rows import LearnedRows
from effselect.refresh.new_rows import Delivery
from effselect.refresh.options import RefreshOptions
from effselect.refresh.replacement import Decision, judge
from effselect.refresh.shifts import unlearnable_shifts, unusable_target_shifts
from effselect.refresh.today import Today
from effselect.refresh.warm_start import bring_up_to_date, carried_model
from effselect.runs.gate_figures import JUDGED_ON, GateFigures, verdict_figures
from effselect.runs.json_form import to_json
from effselect.runs.record import EVIDENCE, JsonObject
from effselect.runs.run import Run
from effselect.selection.options import DEFAULT_MAX_AUC_DROP
from effselect.selection.verdict import Verdict

logger = logging.getLogger(__name__)

# Over three months of daily runs. Older rows are still recognised one by one, or by their times.
REMEMBERED_DIGESTS = 100


@dataclass(frozen=True)
class AcceptedDay:
    """A day that has passed the guards."""

    today: Today
    candidates: pl.DataFrame
    """As `table.scored_candidates` gives them."""
    state: RefreshState
    """For the next day."""
    left_out_rows: dict[str, int]
    shifts: list[str]
    """Those that `--accept-shift` let through."""
    valid_times: np.ndarray | None
    """As `Delivery` has them."""


class Update(NamedTuple):
    """The refreshed model if it proved no worse, or else the previous model on its own table."""

    values: pl.DataFrame
    """Their `next_row` is in that model's table."""
    learner: BuiltInLearner
    before: run_metrics.HeldOut
    after: run_metrics.HeldOut
    """The previous model's predictions, and that model's."""
    gate: GateFigures


class DailyJob(TableJob):
    """A subclass says which of the day's candidates get a row."""

    previous: Run
    refresh: RefreshOptions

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
        return super().resume_key() | {"accept": self.refresh.accept_shift}

    @property
    def days(self) -> list[str]:
        return [*self.previous.typed_record.days, self.digest][-REMEMBERED_DIGESTS:]

    def accepted_day(self) -> AcceptedDay:
        """From here on, `dataset` holds only the rows that are new."""
        previous, options, settings, stage = self.previous, self.refresh, self.settings, self.workspace.stage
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
        state = RefreshState(history.recorded(days), ledger.drop("row"), learned)
        return AcceptedDay(today, values, state, left_out, shifts, delivery.valid_times)

    def updated(
        self, day: AcceptedDay, values: pl.DataFrame, layout: Layout, calibrating: np.ndarray, limit: float | None
    ) -> Update:
        """`values` have their `next_row` in `layout`. `calibrating` marks the validation rows that calibrate."""
        today, dataset, kept = day.today, day.today.dataset, table.kept_values(values)
        row_map = today.row_map(table.vocabulary_of(kept), layout)
        with self.workspace.stage("retrain"):
            ids = layout.starts[kept["vocabulary"].to_numpy()] + kept["next_row"].to_numpy()
            model = carried_model(today.old.model, layout, ids, kept["row"].to_numpy())
            rows = replace(dataset, valid=dataset.valid.subset(np.flatnonzero(calibrating)))
            trained = bring_up_to_date(
                BuiltInLearner(model, row_map, rows, self.trainer), ids, kept, self.refresh.ageing
            )
        with self.workspace.stage("evaluate"):
            before = run_metrics.held_out(today.old, dataset)
            after = run_metrics.held_out(trained, dataset)
            limit, has_shifted = DEFAULT_MAX_AUC_DROP if limit is None else limit, bool(day.shifts)
            # Processors may round differently, and all ranks must decide alike.
            decision, verdict = ranks.on_first(
                lambda: judge(
                    before.valid.heads, after.valid.heads, calibrating, len(kept), limit, has_shifted=has_shifted
                )
            )
        if decision == "keep":
            values = values.with_columns(next_row="row")
            trained, after = replace(today.old, history=trained.history), before
        return Update(values, trained, before, after, self._gate(decision, verdict))

    def _refuse_unless_accepted(self, shifts: list[str], days: list[history.Day]) -> None:
        """`days` end with today."""
        if shifts and (too_far := unlearnable_shifts(days[-1], days[:-1], self.dataset.task)):
            raise self._broken_day(
                shifts + too_far,
                "Mend the data. If the change is real, start afresh without --previous: "
                "a refresh cannot follow it, even with --accept-shift.",
            )
        if shifts and not self.refresh.accept_shift:
            raise self._broken_day(shifts, "Mend the data, or add --accept-shift if the change is real.")
        if shifts:
            logger.warning("Accepting that today's rows differ from the run's history.%s", _listed(shifts))

    def _broken_day(self, shifts: list[str], fix: str) -> GateError:
        return GateError(
            f"Today's rows differ from the history of {self.previous.path}, and nothing was written."
            f"{_listed(shifts)}\n{fix}",
            {"shifts": shifts},
        )

    def _gate(self, decision: Decision, verdict: Verdict) -> GateFigures:
        # A refresh has a rule of its own, which the verdict's words do not describe.
        figures = replace(verdict_figures(verdict), passed=decision == "replace", reason=verdict.changes, missed=None)
        gate = GateFigures(**vars(figures), judged_on=JUDGED_ON, trials=[figures])
        if decision == "fail":
            raise GateError(
                f"On the held-out rows the refreshed model is worse than that of {self.previous.path}, and nothing "
                f"was written: {verdict.changes}. "
                f"Check today's data{', keep more,' * ('keep' in self.recorded)} or raise --max-auc-drop.",
                {"gate": to_json(gate)},
            )
        return gate


def _listed(sentences: list[str]) -> str:
    return "".join(f"\n- {sentence}" for sentence in sentences)
