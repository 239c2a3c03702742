"""What a sample of cells can be, by how they are written. `inference` decides what they are."""

import numpy as np
import polars as pl

from effselect.reading.cells import numbers
from effselect.reading.cells.brackets import BRACKETED
from effselect.reading.scanning.samples import CellSample

FRACTIONS = [numbers.FRACTION, numbers.POINT, numbers.COMMA, *numbers.AMBIGUOUS]
MAX_STRAY_SHARE = 0.05
"""With less other text than this, a column of numbers has mistakes in it. With more, it is text."""
MIN_FRACTION_SHARE = 0.02
"""Fewer fractions than this may be mistakes among ids."""
MAX_VERSIONS = 500
"""With so few values, little is lost if they are prices after all."""


def is_text(sample: CellSample) -> bool:
    return sample.share(numbers.OTHER) > MAX_STRAY_SHARE


def has_fractions(sample: CellSample) -> bool:
    return sample.share(FRACTIONS) >= MIN_FRACTION_SHARE and not is_text(sample)


def is_bracketed(sample: CellSample) -> bool:
    """Whether the cells are lists in brackets.

    Some must be empty or have two elements, unlike `[deleted]`. Adjoining ranges, as `[0,10]` and `[10,20]`, are ids.
    """
    if not sample.holds("[({") or sample.share(numbers.OTHER) < 1 or sample.share_matching(BRACKETED) < 0.95:
        return False
    bounds = sample.values.str.extract_groups(r"^.([\d.]+), ?([\d.]+).$").struct.unnest()
    bounds = bounds.cast(pl.Float64, strict=False)
    if not bounds.null_count().row(0)[0]:
        low, high = bounds.sort("1").to_numpy().T
        if (low < high).all() and ((low[1:] - high[:-1] >= 0) & (low[1:] - high[:-1] <= 1)).all():
            return False
    return sample.share_matching(r"^\[([\d\s]+|['\"](?s:.*))\]$|^.(\s*|.*,.*).$") > 0


def is_vector(sample: CellSample) -> bool:
    """Bracketed lists of numbers with fractions."""
    return sample.share_matching(r"^.[\d\s,.eE+-]*\d\.\d*[1-9][\d\s,.eE+-]*.$") > 0.5


def has_leading_zeros(sample: CellSample) -> bool:
    return sample.share_matching(r"^0\d") >= MIN_FRACTION_SHARE


def are_versions(sample: CellSample) -> bool:
    """Whether values such as `1.2.3`, or `4.10` beside `4.9`, show version numbers."""
    if sample.from_floats or len(sample.values) > MAX_VERSIONS:
        return False
    is_grouped = sample.values.str.contains(r"^\d{1,3}(\.\d{3})+$")
    if (sample.values.str.contains(r"^\d+\.\d+\.\d") & ~is_grouped).any():
        return True
    major, minor = sample.values.str.extract_groups(r"^(\d+)\.(\d+)$").struct.unnest().drop_nulls()
    if minor.str.contains(r"^0\d").any():
        return False
    # Prices that were typed by hand mix `4.5` and `3.10` too, but a version x.10 comes after others of the same x.
    earlier, later = (set(major.filter(minor.str.contains(pattern))) for pattern in (r"^[1-9]$", r"\d0$"))
    return bool(earlier & later)


def longest_comma_list(sample: CellSample) -> int:
    """The most elements in a cell, where cells such as `12,57` look like lists of ids. Otherwise 0.

    Unlike decimals, what follows a comma then has no leading zero, and also occurs first or alone.
    """
    if sample.from_floats or not sample.forms[[numbers.COMMA, numbers.OTHER]].any() or not sample.holds(","):
        return 0
    if sample.share_matching(r"^\d+(, ?\d+)*$") < 1 - MAX_STRAY_SHARE:
        return 0
    lists = sample.values.str.replace_all(" ", "").str.split(",")
    joined = lists.filter(lists.list.len() > 1)
    later = joined.list.slice(1).explode().unique()
    if not len(later) or later.str.contains(r"^0\d").any():
        return 0
    if (lengths := joined.list.len().to_numpy()).max() > 2 and sample.share_matching(r"^\d{1,3}(,\d{3})*$") < 0.9:
        return int(lengths.max()) if np.count_nonzero(lengths > 2) > 1 else 2
    recurs = later.is_in(pl.Series([lists.list.first()])).sum() >= 0.8 * len(later)
    # Decimals of one width are on nearly every number, and so are those of one digit.
    widths = later.str.len_bytes()
    is_irregular = widths.n_unique() > 1 or (widths[0] > 1 and sample.share(numbers.WHOLE) > 0.2)
    return 2 * (recurs and is_irregular and len(later) > 3)
