"""Columns that record what happened after the click, and so must not be features."""

from collections.abc import Callable, Mapping, Sequence

from effselect.reading.counting.counts import LabelRelation
from effselect.reading.counting.leaks import LEAK_AUC, Leak
from effselect.reading.roles.doubts import Doubt
from effselect.reading.schema import TargetRule

MAX_SET_SHARE = 0.05
"""Likes, shares and purchases are rarer than this."""
MIN_ODDS_RATIO = 3
"""How much such an outcome raises the odds of a click at least, beyond chance."""
MIN_OUTCOMES_AROUND = 3
"""So many outcomes show that the table keeps them side by side."""
_RARE = "may be an outcome too: it is seldom set, and"


def outcome_doubts(
    by_head: Mapping[str, Sequence[LabelRelation]],
    targets: Sequence[TargetRule],
    columns: Sequence[str],
    is_attribute: Callable[[str], bool],
) -> list[Doubt]:
    """The likely leaks among some fields and, only if there is one, the other columns that look like outcomes.

    A rare flag that goes with clicks, or a value that is always clicked, is a good feature in most tables,
    but not in one that is known to hold outcomes.
    A field is judged by the target that it says most about.
    `columns` is the header. `is_attribute` says whether a column is determined by an id, as no outcome is.
    """
    relations, heads = dict[str, LabelRelation](), dict[str, TargetRule]()
    for name, of_field in by_head.items():
        relations[name], heads[name] = max(zip(of_field, targets, strict=True), key=lambda pair: _weight(pair[0]))
    if not any(relation.leak.is_likely for relation in relations.values()):
        return []
    found = {
        name: _leak_text(name, relation.leak, heads[name], is_named=len(targets) > 1)
        for name, relation in relations.items()
        if relation.leak.is_likely or relation.leak.implied_share
    }
    rare = {
        name: relation
        for name, relation in relations.items()
        if name in columns and name not in found and 0 < relation.set_share <= MAX_SET_SHARE and not is_attribute(name)
    }
    for name, relation in rare.items():
        if relation.least_odds_ratio >= MIN_ODDS_RATIO:
            level = "high" if heads[name].numeric else "positive"
            found[name] = (
                f"{name!r} {_RARE} {heads[name].column!r} is {level} in {relation.set_rate:.0%} of those rows."
            )
    if len(positions := [columns.index(name) for name in found if name in columns]) >= MIN_OUTCOMES_AROUND:
        for name in columns[min(positions) : max(positions)]:
            if name in rare:
                found.setdefault(name, f"{name!r} {_RARE} stands among outcomes.")
    return [Doubt(name, text, "ignore", name) for name, text in found.items()]


def _weight(relation: LabelRelation) -> tuple[bool, float, float]:
    """Orders a field's relations to the heads by how much they make it look like an outcome."""
    return relation.leak.is_likely, relation.leak.implied_share, relation.least_odds_ratio


def _leak_text(name: str, leak: Leak, target: TargetRule, *, is_named: bool) -> str:
    subject = f"the label {target.column!r}" if is_named else "the label"
    implied = f"{subject} to be {leak.implied_label}" if is_named else f"{subject} {leak.implied_label}"
    if target.numeric:
        subject = f"whether {target.column!r} is high or low"
        implied = f"a {'high' if leak.implied_label else 'low'} {target.column!r}"
    sign = (
        f"{subject} is predicted almost perfectly by {name!r} (AUC {leak.auc:.3f}) alone"
        if leak.auc >= LEAK_AUC
        else f"values of {name!r} imply {implied}, in {leak.implied_share:.1%} of such rows"
    )
    return f"Likely leak: {sign}. Name it in --ignore, or in --allow-leak if it is really known before the click."
