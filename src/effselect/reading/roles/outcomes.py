"""Columns that record what happened after the click, and so must not be features."""

from collections.abc import Callable, Mapping, Sequence

from effselect.reading.counting.counts import LabelRelation
from effselect.reading.counting.leaks import LEAK_AUC, Leak
from effselect.reading.roles.doubts import Doubt

MAX_SET_SHARE = 0.05
"""Likes, shares and purchases are rarer than this."""
MIN_ODDS_RATIO = 3
"""How much such an outcome raises the odds of a click at least, beyond chance."""
MIN_OUTCOMES_AROUND = 3
"""So many outcomes show that the table keeps them side by side."""
_RARE = "may be an outcome too: it is seldom set, and"


def outcome_doubts(
    relations: Mapping[str, LabelRelation], columns: Sequence[str], is_attribute: Callable[[str], bool]
) -> list[Doubt]:
    """The likely leaks among some fields and, only if there is one, the other columns that look like outcomes.

    A rare flag that goes with clicks is a good feature in most tables, but not in one that is known to hold outcomes.
    `columns` is the header. `is_attribute` says whether a column is determined by an id, as no outcome is.
    """
    found = {name: _leak_text(name, relation.leak) for name, relation in relations.items() if relation.leak.is_likely}
    if not found:
        return []
    rare = {
        name: relation
        for name, relation in relations.items()
        if name in columns and name not in found and 0 < relation.set_share <= MAX_SET_SHARE and not is_attribute(name)
    }
    for name, relation in rare.items():
        if relation.least_odds_ratio >= MIN_ODDS_RATIO:
            found[name] = f"{name!r} {_RARE} {relation.set_rate:.0%} of those rows are positive."
    if len(positions := [columns.index(name) for name in found if name in columns]) >= MIN_OUTCOMES_AROUND:
        for name in columns[min(positions) : max(positions)]:
            if name in rare:
                found.setdefault(name, f"{name!r} {_RARE} stands among outcomes.")
    return [Doubt(name, text, "ignore", name) for name, text in found.items()]


def _leak_text(name: str, leak: Leak) -> str:
    sign = (
        f"the label is predicted almost perfectly by {name!r} (AUC {leak.auc:.3f}) alone"
        if leak.auc >= LEAK_AUC
        else f"values of {name!r} imply the label {leak.implied_label}, in {leak.implied_share:.1%} of such rows"
    )
    return f"Likely leak: {sign}. Name it in --ignore, or in --allow-leak if it is really known before the click."
