"""Whether today's rows look broken beside the run's history.

A figure has shifted only if it is far from both its median and its latest value, and by more than chance. So slow
drift and a level that was accepted yesterday pass, and so does the return from one odd day. The limits lie between
what seasons and turnover do and what a fault in a pipeline does; smaller harm is left to the gate.
"""

import math
from collections.abc import Iterator
from dataclasses import fields, replace
from statistics import median, pstdev

import numpy as np

from effselect.dataset.metrics import Outcomes
from effselect.reading.counting.leaks import LEAK_AUC
from effselect.reading.schema import FieldRule, Schema
from effselect.refresh.history import Day, FieldFigures

# Hundreds of shares are checked every day. The AUC and the click rate are one check each.
FIELD_STANDARD_ERRORS = 5
STANDARD_ERRORS = 3
# Of the AUC's lead over 0.5. Drift takes a tenth or a fifth of it; labels that belong to other rows take all.
MIN_SKILL_SHARE = 0.4
# Weekends and campaigns move the odds of a click by tens of percent.
MAX_ODDS_RATIO = 2
# Of the usual share of cells that are filled, known, or other than the commonest value.
MIN_REMAINING_SHARE = 1 / 3
# Where most ids are new each day, as on a news site, a day's figures hang on which few popular ones have stayed.
HIGH_TURNOVER = 0.5
# So there, and before any new day has shown the turnover, only a field with next to no known value has shifted.
MIN_TURNOVER_KNOWN_SHARE = 0.03
# A new id moves the day's log odds by its share of the rows times its effect, which is seldom above this.
MAX_NEW_EFFECT = 4
# No more of the rows are put down to one new id, so that a fivefold change in the odds is always refused.
MAX_NEW_SHARE = 0.2
# A change that touches fewer of the cells can be one user's or one campaign's doing.
MIN_CHANGE = 0.1
# Doubling a uniform number moves its level by 0.25, and a new unit moves any number's by nearly 0.5.
MAX_LEVEL_CHANGE = 0.3
# A field that hardly ever changes between neighbouring rows, such as a weekday, takes new values as time passes.
MAX_CLOCK_CHANGES = 0.01
MIN_CLOCK_COMMONEST = 1 / 7
# Below this, one field's AUC can be that of a few heavy users on a small day.
SUSPECT_AUC = 0.9


def shifts(today: Day, history: list[Day], schema: Schema, before: Outcomes, allowed_leaks: set[str]) -> list[str]:
    """A sentence for each figure that has shifted. `before` is the previous model's on today's rows."""
    found = [*_auc_shift(today, history), *_click_rate_shift(today, history, before)]
    for rule in schema.fields:
        earlier, now = [day.fields[rule.name] for day in history], today.fields[rule.name]
        # A first run's guess of the unknown share says nothing once real days have been seen.
        measured = [day.fields[rule.name].unknown for day in history if not day.is_first] or [earlier[-1].unknown]
        references = earlier[-1], replace(_medians(earlier), unknown=median(measured))
        is_volatile = history[-1].is_first or references[1].unknown > HIGH_TURNOVER
        least_known = MIN_TURNOVER_KNOWN_SHARE if is_volatile else MIN_REMAINING_SHARE
        may_leak = bool(allowed_leaks & {rule.name, rule.column})
        latest, usual = (dict(_field_shifts(rule, now, each, today, least_known, may_leak)) for each in references)
        found += [f"{rule.name!r} {text}." for kind, text in usual.items() if kind in latest][:1]
    return found


def _auc_shift(today: Day, history: list[Day]) -> Iterator[str]:
    usual = min(median(day.auc for day in history), history[-1].auc)
    if usual <= 0.5:
        return
    # A model is less sure of new ids, so it foresees the lower AUC of a day that is full of them.
    usual_lead = max(median(day.foreseen_auc for day in history) - 0.5, 1e-9)
    expected = 0.5 + (usual - 0.5) * min((today.foreseen_auc - 0.5) / usual_lead, 1)
    error = math.hypot(today.auc_error, median(day.auc_error for day in history) / math.sqrt(len(history)))
    if today.auc - 0.5 < MIN_SKILL_SHARE * (expected - 0.5) and expected - today.auc > STANDARD_ERRORS * error:
        is_flipped = today.auc + STANDARD_ERRORS * today.auc_error < 0.5
        if not is_flipped and _is_ordinary_fall(today, history, expected):
            return
        cause = "the labels look flipped" if is_flipped else "labels may be shuffled, or columns mixed up"
        yield f"The previous model's AUC is {today.auc:.3f}, far worse than the usual {usual:.3f}: {cause}."


def _is_ordinary_fall(today: Day, history: list[Day], expected_auc: float) -> bool:
    """Whether new ids, or the AUC's usual swings, explain it. Shuffled labels, which no field predicts, never pass."""
    # A field's AUC is measured on half of the rows.
    least = max(expected_auc, 0.5 + STANDARD_ERRORS * math.sqrt(2) * today.auc_error)
    swing = pstdev([day.auc for day in history if not day.accepted] or [0.0])
    is_usual = expected_auc - today.auc <= STANDARD_ERRORS * swing
    return any(field.auc > least and (is_usual or field.unknown > HIGH_TURNOVER) for field in today.fields.values())


def _click_rate_shift(today: Day, history: list[Day], before: Outcomes) -> Iterator[str]:
    weights = before.row_weights()
    rows, usual = weights.sum() ** 2 / np.square(weights).sum(), median(day.click_rate for day in history)
    new_shares = [each.commonest * each.unknown for each in today.fields.values() if each.changing > MAX_CLOCK_CHANGES]
    limit = MAX_ODDS_RATIO * math.exp(MAX_NEW_EFFECT * min(max(new_shares, default=0), MAX_NEW_SHARE))

    def is_far_from(rate: float) -> bool:
        odds_ratio = today.click_rate / (1 - today.click_rate) * (1 - rate) / rate
        error = math.sqrt(rate * (1 - rate) * (1 / rows + 1 / history[-1].rows))
        is_large = not 1 / limit <= odds_ratio <= limit
        return is_large and abs(today.click_rate - rate) > STANDARD_ERRORS * error

    if is_far_from(usual) and is_far_from(history[-1].click_rate):
        lost = "clicks" if today.click_rate < usual else "rows without a click"
        yield f"The click rate is {today.click_rate:.2%}, against the usual {usual:.2%}: {lost} may have been lost."


def _field_shifts(
    rule: FieldRule, now: FieldFigures, usual: FieldFigures, today: Day, least_known: float, may_leak: bool
) -> Iterator[tuple[str, str]]:
    """The kind and the wording of each shift, the most telling first."""
    cells = today.rows * (1 - now.missing)
    gives_away = now.auc >= SUSPECT_AUC and 1 - now.auc < MIN_REMAINING_SHARE * (1 - usual.auc)
    if not may_leak and (gives_away or usual.auc < SUSPECT_AUC < LEAK_AUC <= now.auc):
        yield "leak", f"is a likely leak: alone it has an AUC of {now.auc:.3f}, against the usual {usual.auc:.3f}"
    if not may_leak and now.implied >= MIN_CHANGE and not usual.implied:
        yield "leak", f"is a likely leak: its value now implies the label in {now.implied:.0%} of one class's rows"
    if _has_taken_over(now.missing, usual.missing, today.rows):
        yield "missing", f"is missing in {now.missing:.0%} of its cells, against the usual {usual.missing:.0%}"
    is_clock = max(now.changing, usual.changing) <= MAX_CLOCK_CHANGES and now.commonest >= MIN_CLOCK_COMMONEST
    if not cells or rule.transform not in ("text", "log_square", "bins") or is_clock:
        return
    if _has_taken_over(now.unknown, usual.unknown, cells, least_known):
        yield "unknown", f"has unknown values in {now.unknown:.0%} of its cells, against the usual {usual.unknown:.0%}"
    if now.level is not None and usual.level is not None:
        change = now.level - usual.level
        # Positions from 0 to 1 have a standard deviation of at most 0.5.
        if abs(change) > max(MAX_LEVEL_CHANGE, FIELD_STANDARD_ERRORS * 0.5 / math.sqrt(cells)):
            yield "level", f"holds far {'larger' if change > 0 else 'smaller'} numbers than usual, as in another unit"
    if _has_taken_over(now.commonest, usual.commonest, cells, MIN_REMAINING_SHARE**2):
        what = "range of numbers" if rule.transform == "bins" else "value"
        yield "constant", f"has one {what} in {now.commonest:.0%} of its cells, against the usual {usual.commonest:.0%}"


def _has_taken_over(share: float, usual: float, cells: float, least_remaining: float = MIN_REMAINING_SHARE) -> bool:
    """Whether a share has grown until little is left of the other cells."""
    noise = FIELD_STANDARD_ERRORS * math.sqrt(usual * (1 - usual) / cells)
    return 1 - share < least_remaining * (1 - usual) and share - usual > max(MIN_CHANGE, noise)


def _medians(days: list[FieldFigures]) -> FieldFigures:
    columns = {field.name: [getattr(day, field.name) for day in days] for field in fields(FieldFigures)}
    known = {name: [figure for figure in column if figure is not None] for name, column in columns.items()}
    return replace(days[-1], **{name: median(column) for name, column in known.items() if column})
