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

    A rare flag that goes with clicks is a good feature in most tables, but not in one that is known to hold outcomes.
    A field is judged by the target that it says most about.
    `columns` is the header. `is_attribute` says whether a column is determined by an id, as no outcome is.
    """
    relations, found, positive = {}, {}, {}
    for name, of_field in by_head.items():
        relation, target = max(
            zip(of_field, targets, strict=True), key=lambda pair: (pair[0].leak.is_likely, pair[0].least_odds_ratio)
        )
        relations[name], subject = relation, "the label" if len(targets) == 1 else f"the label {target.column!r}"
        positive[name] = "are positive" if len(targets) == 1 else f"are positive in {target.column!r}"
        if target.numeric:
            subject, positive[name] = f"the half of {target.column!r}", f"have a high {target.column!r}"
        if relation.leak.is_likely:
            found[name] = _leak_text(name, relation.leak, subject, target.numeric)
    if not found:
        return []
    rare = {
        name: relation
        for name, relation in relations.items()
        if name in columns and name not in found and 0 < relation.set_share <= MAX_SET_SHARE and not is_attribute(name)
    }
    for name, relation in rare.items():
        if relation.least_odds_ratio >= MIN_ODDS_RATIO:
            found[name] = f"{name!r} {_RARE} {relation.set_rate:.0%} of those rows {positive[name]}."
    if len(positions := [columns.index(name) for name in found if name in columns]) >= MIN_OUTCOMES_AROUND:
        for name in columns[min(positions) : max(positions)]:
            if name in rare:
                found.setdefault(name, f"{name!r} {_RARE} stands among outcomes.")
    return [Doubt(name, text, "ignore", name) for name, text in found.items()]


def _leak_text(name: str, leak: Leak, subject: str, is_numeric: bool) -> str:
    implied = f"to be the {('lower', 'upper')[leak.implied_label]}" if is_numeric else leak.implied_label
    sign = (
        f"{subject} is predicted almost perfectly by {name!r} (AUC {leak.auc:.3f}) alone"
        if leak.auc >= LEAK_AUC
        else f"values of {name!r} imply {subject} {implied}, in {leak.implied_share:.1%} of such rows"
    )
    return f"Likely leak: {sign}. Name it in --ignore, or in --allow-leak if it is really known before the click."
