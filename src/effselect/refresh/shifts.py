"""Whether today's rows look broken beside the run's history.

A figure has shifted only if it is far from both its median and its latest value, and by more than chance. So slow
drift and a level that was accepted yesterday pass, and so does the return from one odd day. The limits lie between
what seasons and turnover do and what a fault in a pipeline does; smaller harm is left to the gate.
"""

import math
from collections.abc import Iterator
from dataclasses import fields, replace
from statistics import median

import numpy as np

from effselect.dataset.metrics import Predictions
from effselect.dataset.task import Task
from effselect.reading.counting.leaks import LEAK_AUC
from effselect.reading.schema import FieldRule, Schema
from effselect.refresh.history import Day, FieldFigures
from effselect.refresh.target_shifts import HIGH_TURNOVER, TargetGuard

# Hundreds of shares are checked every day.
FIELD_STANDARD_ERRORS = 5
# Of the usual share of cells that are filled, known, or other than the commonest value.
MIN_REMAINING_SHARE = 1 / 3
# With a high turnover, and before any new day has shown it, only a field with next to no known value has shifted.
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
# Fewer numbers than this can all be the commonest one, such as 0, by chance.
MIN_CONSTANT_ROWS = 100


def shifts(today: Day, history: list[Day], schema: Schema, before: Predictions, allowed_leaks: set[str]) -> list[str]:
    """A sentence for each figure that has shifted. `before` is the previous model's on today's rows."""
    found = list(_target_shifts(today, history, before))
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


def _target_shifts(today: Day, history: list[Day], before: Predictions) -> Iterator[str]:
    new_shares = [each.commonest * each.unknown for each in today.fields.values() if each.changing > MAX_CLOCK_CHANGES]
    new_effect = MAX_NEW_EFFECT * min(max(new_shares, default=0), MAX_NEW_SHARE)
    for number, outcomes in enumerate(before.heads):
        missing, earlier = today.heads[number].missing, [day.heads[number].missing for day in history]
        yield from _missing_target_shift(outcomes.head.name, missing, earlier, today.rows)
        yield from TargetGuard(before.targets.task, number, history).shifts(today, outcomes, new_effect)


def unlearnable_shifts(today: Day, history: list[Day], task: Task) -> list[str]:
    """A sentence for each numeric target that has shifted further than a refresh can follow."""
    guards = (TargetGuard(task, number, history) for number in range(len(task)))
    return [sentence for guard in guards for sentence in guard.unlearnable_shift(today)]


def unusable_target_shifts(history: list[Day], task: Task, number: int, targets: np.ndarray) -> list[str]:
    """For a head that the reader found without two values in some split. `targets` are the training rows', as read."""
    known = targets[~np.isnan(targets)].astype(float)
    name, missing = task.names[number], 1 - len(known) / len(targets)
    found = list(_missing_target_shift(name, missing, [day.heads[number].missing for day in history], len(targets)))
    if len(known):
        found += TargetGuard(task, number, history).mean_shift(known.mean(), known.std(), len(known))
    if not task.heads[number].is_label and len(known) >= MIN_CONSTANT_ROWS and not np.ptp(known):
        found.append(f"{name!r} is {known[0]:g} in all rows.")
    return found


def _missing_target_shift(name: str, missing: float, earlier: list[float], rows: int) -> Iterator[str]:
    usual = median(earlier)
    if all(_has_taken_over(missing, each, rows, least_change=0) for each in (usual, earlier[-1])):
        yield f"{name!r} is missing in {missing:.1%} of the rows, against the usual {usual:.1%}."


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


def _has_taken_over(
    share: float,
    usual: float,
    cells: float,
    least_remaining: float = MIN_REMAINING_SHARE,
    least_change: float = MIN_CHANGE,
) -> bool:
    """Whether a share has grown until little is left of the other cells."""
    noise = FIELD_STANDARD_ERRORS * math.sqrt(usual * (1 - usual) / cells)
    return 1 - share < least_remaining * (1 - usual) and share - usual > max(least_change, noise)


def _medians(days: list[FieldFigures]) -> FieldFigures:
    columns = {field.name: [getattr(day, field.name) for day in days] for field in fields(FieldFigures)}
    known = {name: [figure for figure in column if figure is not None] for name, column in columns.items()}
    return replace(days[-1], **{name: median(column) for name, column in known.items() if column})
