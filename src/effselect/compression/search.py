"""Compressing any learner: the one call that both jobs make. See docs/compression.md."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic

import numpy as np

from effselect import progress, ranks
from effselect.compression.axis_codes import axis_codes
from effselect.compression.options import CompressionOptions
from effselect.compression.plan import Plan
from effselect.compression.planner import Coder, Planner
from effselect.compression.price_search import Attempt, P, fewest_passing_bytes, most_bytes_within
from effselect.compression.shared_rows import shared_rows
from effselect.compression.survey import Survey
from effselect.dataset.metrics import Predictions
from effselect.learners.protocol import Learner
from effselect.selection.gate import Gate, tolerated_losses
from effselect.selection.options import DEFAULT_MAX_AUC_DROP
from effselect.selection.posterior import ANY_MODEL, Prior
from effselect.selection.verdict import Verdict

logger = logging.getLogger(__name__)

# The first plan aims at this share of the tolerated loss, since the planner's estimate is usually too low.
FIRST_SHARE = 0.6
# A rescaled model is used only if, before any compression, it takes less than this share of each limit.
RESCALING_SHARE = 0.2


@dataclass(frozen=True, kw_only=True)
class Problem:
    """A trained model, with the examples to compress it on."""

    full: Learner[Any]
    full_bytes: int
    """Of its tables, as `--size 50x` counts them."""
    train: Any
    """Training examples, or a sample. Their labels are not needed."""
    held_out: Any
    """Examples that trained nothing. They show how often unknown and rare values recur."""
    judging: Any
    """As the gate takes them. They may be `held_out` itself, whose labels then rescale no vectors."""
    is_labelled: bool = True
    is_timed: bool = False
    prior: Prior = ANY_MODEL
    padding: np.ndarray | None = None
    """Per id, whether it keeps its exact vector. Plans leave those ids out."""
    unknown_shares: np.ndarray | None = None
    """Per vocabulary, the look-ups of unknown values per example on earlier days. A few held-out rows can lack them."""
    needs_exact_rows: bool = False
    """For the form `rows`: whether the map must agree with a plain vocabulary on unknown values too."""


@dataclass(frozen=True)
class Outcome(Generic[P]):
    packed: P | None
    plan: Plan | None
    """Both are None where no size was asked for, and nothing but the full model holds."""
    verdict: Verdict
    """On that very model. Its size is in bytes. Only a size that was asked for can have failed."""
    trials: list[Verdict]
    """Each size that was tried, from the smallest up."""


@dataclass(frozen=True)
class _Known:
    """A model whose predictions for the judging examples have been made."""

    predictions: Predictions

    def predict(self, _: Any) -> Predictions:
        return self.predictions


def compressed(problem: Problem, options: CompressionOptions, pack: Callable[[Plan], P]) -> Outcome[P]:
    """Every rank calls it, and gets the same plans. With a size and no tolerance, verdicts use the default one."""
    tolerance = DEFAULT_MAX_AUC_DROP if options.tolerance is None else options.tolerance
    survey, gate = _prepared(problem, tolerance)
    coder: Coder = partial(shared_rows, is_exact=problem.needs_exact_rows) if options.form == "rows" else axis_codes
    planner = Planner.of(survey, coder)
    del survey  # most of its memory is gradients

    def attempt(price: float) -> Attempt[P]:
        # Processors may round differently, and all ranks must ship the same plan.
        plan = ranks.on_first(lambda: planner.plan(price))
        return Attempt(price, plan, pack(plan))

    heads, gain = len(problem.full.task), gate.gains()[0] if problem.full.task.is_one_label else 0
    # Each head's loss counts in units of what it tolerates.
    price = planner.price_for(FIRST_SHARE * heads**0.5 * (1 + gain / (tolerance or DEFAULT_MAX_AUC_DROP)))
    with progress.task("Compressing"):
        if (most_bytes := options.most_bytes(problem.full_bytes)) is None:
            chosen = fewest_passing_bytes(gate, attempt, price)
        else:
            chosen = most_bytes_within(most_bytes, problem.full_bytes, attempt, price)
            gate.judge(chosen.packed.nbytes, lambda _: chosen.packed)
    trials = [trial.verdict for trial in gate.best_by_size()]
    for verdict in trials:
        logger.info("%s bytes %s: %s.", f"{verdict.size:,}", "passed" if verdict.passed else "failed", verdict)
    if chosen is None:
        return Outcome(None, None, gate.full.verdict, [*trials, gate.full.verdict])
    verdict = next(trial.verdict for trial in gate.trials if trial.model is chosen.packed)
    return Outcome(chosen.packed, chosen.plan, verdict, trials)


def _prepared(problem: Problem, tolerance: float) -> tuple[Survey, Gate[Any]]:
    predictions = problem.full.predict(problem.judging)
    tolerated = ranks.on_first(
        lambda: tolerated_losses(predictions, tolerance or DEFAULT_MAX_AUC_DROP, problem.is_labelled)
    )
    padding = np.zeros(problem.full.layout.table_rows, bool) if problem.padding is None else problem.padding
    survey = Survey.of(problem.full, problem.train, problem.held_out, padding, 1 / tolerated, problem.unknown_shares)
    gate_with = partial(
        Gate[Any],
        _Known(predictions),
        problem.full_bytes,
        problem.judging,
        tolerance,
        is_labelled=problem.is_labelled,
        is_timed=problem.is_timed,
        prior=problem.prior,
    )
    if problem.is_labelled and problem.held_out is not problem.judging:
        rescaled = survey.rescaled(problem.full, problem.held_out)
        # A rescaling also adds to the gate's uncertainty, most of all for a head with few positives.
        if rescaled.improved:
            gate = gate_with(improved=rescaled.improved)
            if all(cost.value + cost.error < RESCALING_SHARE * cost.limit for cost in gate.verdict_on_a_copy().costs):
                logger.info("Held-out labels have shown how to rescale the vectors, and the gain is spent on bytes.")
                return rescaled, gate
    return survey, gate_with()
