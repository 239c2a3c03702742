"""Whether today's labels and numeric targets look broken beside the run's history. `shifts` has the principles."""

import math
from collections.abc import Iterator
from itertools import chain
from statistics import median, pstdev

import numpy as np

from effselect.dataset.metrics import Outcomes
from effselect.dataset.task import Head, NumericHead, Task
from effselect.refresh.history import Day

# A target's figures are a few checks a day, where the fields' are hundreds.
STANDARD_ERRORS = 3
# Of the AUC's lead over 0.5. Drift takes a tenth or a fifth of it; labels that belong to other rows take all.
MIN_SKILL_SHARE = 0.4
# Weekends and campaigns move the odds of a click by tens of percent.
MAX_ODDS_RATIO = 2
# Of a number's spread. It is about what doubled odds do to a common label, and less than a lost nine tenths do.
MAX_MEAN_CHANGE = 0.4
# A model errs this many times as much as a guess of the usual mean, or the spread falls as far, only in another unit.
MAX_SCALE_RATIO = 3
# A head keeps its first run's scale. One refresh follows a mean that is this many of those standard deviations away,
# or a deviation this many times as large or small; beyond that, its short steps leave the predictions far off.
MAX_FOLLOWED_DEVIATIONS, MAX_FOLLOWED_RATIO = 1, 2
# Where most ids are new each day, as on a news site, a day's figures hang on which few popular ones have stayed.
HIGH_TURNOVER = 0.5


class TargetGuard:
    """For one head. Its sentences name the target, unless that is a run's only label."""

    def __init__(self, task: Task, number: int, history: list[Day]) -> None:
        self.head: Head = task.heads[number]
        self._number, self._history, self._is_named = number, history, not task.is_one_label
        self._earlier = [day.heads[number] for day in history]
        self._latest_rows = max(history[-1].rows * (1 - self._earlier[-1].missing), 1)

    def shifts(self, today: Day, before: Outcomes, new_effect: float) -> Iterator[str]:
        """`before` is the previous model's on today's rows. New ids may move the log odds by `new_effect`."""
        now, weights = today.heads[self._number], before.row_weights()
        rows = weights.sum() ** 2 / np.square(weights).sum()
        yield from self._auc_shift(today)
        yield from self.mean_shift(now.mean, now.number.deviation if now.number else 0, rows, new_effect)
        yield from self._scale_shift(today, rows)

    def mean_shift(self, mean: float, deviation: float, rows: float, new_effect: float = 0.0) -> Iterator[str]:
        """From today's known targets. A label's `deviation` is not used."""
        usual, limit = median(each.mean for each in self._earlier), MAX_ODDS_RATIO * math.exp(new_effect)
        spread, usual_deviation = self._usual("spread"), self._usual("deviation")

        def is_far_from(other: float) -> bool:
            if self.head.is_label:
                odds, other_odds = mean * (1 - other), other * (1 - mean)
                is_large, noise = not other_odds / limit <= odds <= other_odds * limit, math.sqrt(other * (1 - other))
            else:
                is_large = abs(mean - other) > MAX_MEAN_CHANGE * math.log(limit, MAX_ODDS_RATIO) * spread
                noise = max(deviation, usual_deviation)
            return is_large and abs(mean - other) > self._by_chance(noise, rows)

        if not (is_far_from(usual) and is_far_from(self._earlier[-1].mean)):
            return
        if not self.head.is_label:
            yield (
                f"The mean of {self.head.name!r} is {mean:.4g}, against the usual {usual:.4g}: "
                "values may have been lost, or be in another unit."
            )
            return
        subject, lost = "click rate", "clicks" if mean < usual else "rows without a click"
        if self._is_named:
            subject, lost = f"rate of {self.head.name!r}", "positives" if mean < usual else "negatives"
        yield f"The {subject} is {mean:.2%}, against the usual {usual:.2%}: {lost} may have been lost."

    def unlearnable_shift(self, today: Day) -> Iterator[str]:
        """A number's shift in mean or scale that is too large for its head to follow, even if it is real."""
        head, now = self.head, today.heads[self._number]
        if not isinstance(head, NumericHead) or now.number is None:
            return
        deviation, rows = now.number.deviation, today.rows * (1 - now.missing)
        is_near = abs(now.mean - head.mean) <= MAX_FOLLOWED_DEVIATIONS * head.deviation
        if is_near and 1 / MAX_FOLLOWED_RATIO <= deviation / head.deviation <= MAX_FOLLOWED_RATIO:
            return
        if any(chain(self.mean_shift(now.mean, deviation, rows), self._scale_shift(today, rows))):
            yield (
                f"{head.name!r} has a mean of {now.mean:.4g} and a standard deviation of {deviation:.4g}, but its "
                f"head is scaled for {head.mean:.4g} and {head.deviation:.4g}."
            )

    def _scale_shift(self, today: Day, rows: float) -> Iterator[str]:
        """A number that is centred on 0 keeps its mean in another unit."""
        now, latest = today.heads[self._number].number, self._earlier[-1].number
        if now is None or latest is None:
            return
        noise = self._by_chance(max(now.deviation, self._usual("deviation")), rows)
        error, spread = self._usual("error"), self._usual("spread")
        if now.error - noise > MAX_SCALE_RATIO * max(error, spread, latest.error, latest.spread):
            yield (
                f"The previous model's mean error for {self.head.name!r} is {now.error:.4g}, against the usual "
                f"{error:.4g}: the numbers may be in another unit."
            )
        elif MAX_SCALE_RATIO * now.spread + noise < min(spread, latest.spread):
            yield f"{self.head.name!r} varies by {now.spread:.4g}, against the usual {spread:.4g}, as in another unit."

    def _auc_shift(self, today: Day) -> Iterator[str]:
        now, earlier = today.heads[self._number], self._earlier
        usual = min(median(each.auc for each in earlier), earlier[-1].auc)
        if usual <= 0.5:
            return
        # A model is less sure of new ids, so it foresees the lower AUC of a day that is full of them.
        usual_lead = max(median(each.foreseen_auc for each in earlier) - 0.5, 1e-9)
        expected = 0.5 + (usual - 0.5) * min((now.foreseen_auc - 0.5) / usual_lead, 1)
        error = math.hypot(now.auc_error, median(each.auc_error for each in earlier) / math.sqrt(len(earlier)))
        if now.auc - 0.5 < MIN_SKILL_SHARE * (expected - 0.5) and expected - now.auc > STANDARD_ERRORS * error:
            is_flipped = now.auc + STANDARD_ERRORS * now.auc_error < 0.5
            if not is_flipped and self._is_ordinary_fall(today, expected):
                return
            what, half = ("labels", "") if self.head.is_label else ("numbers", "the upper half of ")
            cause = f"the {what} look flipped" if is_flipped else f"{what} may be shuffled, or columns mixed up"
            subject = f"AUC for {half}{self.head.name!r}" if self._is_named else "AUC"
            yield f"The previous model's {subject} is {now.auc:.3f}, far worse than the usual {usual:.3f}: {cause}."

    def _is_ordinary_fall(self, today: Day, expected_auc: float) -> bool:
        """Whether new ids, or the AUC's usual swings, explain it. No field predicts shuffled labels, so they fail."""
        now = today.heads[self._number]
        assert now.field_aucs is not None
        # A field's AUC is measured on half of the rows.
        least = max(expected_auc, 0.5 + STANDARD_ERRORS * math.sqrt(2) * now.auc_error)
        swing = pstdev([day.heads[self._number].auc for day in self._history if not day.accepted] or [0.0])
        is_usual = expected_auc - now.auc <= STANDARD_ERRORS * swing
        return any(
            auc > least and (is_usual or today.fields[name].unknown > HIGH_TURNOVER)
            for name, auc in now.field_aucs.items()
        )

    def _usual(self, figure: str) -> float:
        """The median of one of the `NumberFigures`, or 0 for a label."""
        return median(getattr(each.number, figure, 0.0) for each in self._earlier)

    def _by_chance(self, deviation: float, rows: float) -> float:
        """How far the means of two days may lie apart."""
        return STANDARD_ERRORS * deviation * math.sqrt(1 / rows + 1 / self._latest_rows)
