"""Figures as the summary, the terminal and the report all write them."""

from collections.abc import Iterable

from effselect.dataset.metrics import Estimate
from effselect.runs.figures import NumericQuality, Quality


def size_text(size: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size:.0f} B"


def ratio_text(before: float, after: float) -> str:
    ratio = before / after
    return f"{ratio:,.0f}x" if ratio >= 10 else f"{ratio:.2g}x"


def share_text(share: float) -> str:
    return f"{100 * share:.3g}%"


def joined(texts: Iterable[str], word: str = "and") -> str:
    """As in "a, b and c"."""
    *others, last = texts
    return f"{', '.join(others)} {word} {last}" if others else last


def for_head(name: str) -> str:
    """Nothing for a lone label, whose figures carry no name."""
    return f" for {name}" if name else ""


def measure_name(is_label: bool) -> str:
    return "AUC" if is_label else "MSE"


def measure_text(value: float, is_label: bool, sign: str = "") -> str:
    """An AUC, or an error in the user's units, which may have any magnitude."""
    return format(value, sign + (".4f" if is_label else ".5g"))


def quality_text(quality: Quality | NumericQuality) -> str:
    return measure_text(quality.auc, True) if isinstance(quality, Quality) else measure_text(quality.mse, False)


def drop_text(drop: float, is_label: bool, sign: str = "") -> str:
    """A `quality_drop`, its error or its limit: AUC for a label, and a share of the squared error for a number."""
    return f"{drop:{sign}.4f}" if is_label else f"{drop:{sign}.2%}"


def change_text(drop: Estimate, is_label: bool) -> str:
    """The same as a signed change in AUC or MSE."""
    return drop_text(-drop.value if is_label else drop.value, is_label, "+")
