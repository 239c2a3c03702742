"""Columns that record what happened after the click, and so must not be features."""

from collections.abc import Callable, Iterable, Mapping, Sequence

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
_RARE = "may be an outcome: it is seldom set, and"
NUMBER_LEAK_AUC = 0.995
"""One field can rightly say most about a number, as an item does about a price. A binned copy of it reaches this."""


def outcome_doubts(
    by_head: Mapping[str, Sequence[LabelRelation]],
    targets: Sequence[TargetRule],
    columns: Sequence[str],
    is_attribute: Callable[[str], bool],
) -> list[Doubt]:
    """The likely leaks among some fields, and the other columns that look like outcomes.

    A rare flag that goes with clicks, or a value that is always clicked, is a good feature in most tables,
    but not in one that is known to hold outcomes: by a likely leak, or by such a flag among its targets.
    A field is judged by the target that it says most about.
    `columns` is the header. `is_attribute` says whether a column is determined by an id, as no outcome is.
    """
    relations, heads = dict[str, LabelRelation](), dict[str, TargetRule]()
    for name, of_field in by_head.items():
        relations[name], heads[name] = max(
            zip(map(_discounted, of_field, targets), targets, strict=True), key=lambda pair: _weight(pair[0])
        )

    def among(outcomes: Iterable[str]) -> Sequence[str]:
        positions = [columns.index(name) for name in outcomes if name in columns]
        return columns[min(positions) : max(positions)] if len(positions) >= MIN_OUTCOMES_AROUND else ()

    def is_rare(name: str) -> bool:
        return name in relations and 0 < relations[name].set_share <= MAX_SET_SHARE and not is_attribute(name)

    def goes_with_clicks(name: str) -> bool:
        return name in relations and relations[name].least_odds_ratio >= MIN_ODDS_RATIO and is_rare(name)

    has_leak = any(relation.leak.is_likely for relation in relations.values())
    if not has_leak and not any(map(goes_with_clicks, among(target.column for target in targets))):
        return []
    found = {
        name: _leak_text(name, relation.leak, heads[name], is_named=len(targets) > 1)
        for name, relation in relations.items()
        if relation.leak.is_likely or relation.leak.implied_share
    }
    for name in filter(goes_with_clicks, columns):
        target, rate = heads[name], relations[name].set_rate
        level = "high" if target.numeric else "positive"
        found.setdefault(name, f"{name!r} {_RARE} {target.column!r} is {level} in {rate:.0%} of those rows.")
    for name in filter(is_rare, among(found)):
        found.setdefault(name, f"{name!r} {_RARE} stands among outcomes.")
    return [Doubt(name, text, "ignore", name) for name, text in found.items()]


def _discounted(relation: LabelRelation, target: TargetRule) -> LabelRelation:
    """Without an AUC that is no sign of a leak for this target."""
    if target.numeric and LEAK_AUC <= relation.leak.auc < NUMBER_LEAK_AUC:
        return relation._replace(leak=relation.leak._replace(auc=0.5))
    return relation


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
