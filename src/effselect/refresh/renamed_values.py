"""Known values that have come back in another spelling or another column.

Shares of unknown values cannot show these where ids come and go anyway, or where two columns count from 1.
"""

import polars as pl

# The most frequent values of each field carry enough of its traffic, and bound the work.
COMPARED_VALUES = 5000
# Short ids can differ by case or punctuation alone, but not on this share of a field's traffic.
MIN_RESPELLED_SHARE = 0.2
# A prefix such as `v2-` or `campaign_ad:` is no longer than this, and it is no accident on this many values.
MAX_AFFIX_LENGTH, MIN_AFFIXED_VALUES = 16, 3
# How much better each of two columns must resemble the other's past than its own. Sampling favours neither.
SWAP_RATIO = 1.2
MIN_SWAP_GAIN = 0.1


def renamed_values(today: pl.DataFrame, ledger: pl.DataFrame) -> dict[str, str]:
    """A sentence for each affected field.

    `today` has `field`, `value`, `occurrences`, and whether the value is `known`.
    """
    now, earlier = _frequent(today, "occurrences"), _frequent(ledger, "traffic")
    return _affixed(now, earlier) | _respelled(now, earlier) | _swapped(now, earlier)


def _frequent(values: pl.DataFrame, measure: str) -> pl.DataFrame:
    """With each value's `share` of its field."""
    amount = pl.col(measure).cast(pl.Float64)
    return (
        values.filter(pl.col("value").is_not_null(), amount > 0)
        .with_columns(share=amount / amount.sum().over("field"))
        .filter(amount.rank("ordinal", descending=True).over("field") <= COMPARED_VALUES)
    )


def _respelled(now: pl.DataFrame, earlier: pl.DataFrame) -> dict[str, str]:
    plain = pl.col("value").str.to_lowercase().str.replace_all(r"[\W_]+", "-").str.strip_chars_start("0")
    gone = earlier.join(now, ["field", "value"], "anti").select("field", plain)
    respelled = now.filter(~pl.col("known")).with_columns(plain).join(gone, ["field", "value"], "semi")
    shares = respelled.group_by("field").agg(pl.col("share").sum()).filter(pl.col("share") >= MIN_RESPELLED_SHARE)
    return {
        field: f"{field!r} spells known values with other case, punctuation or zeros in {share:.0%} of its cells."
        for field, share in sorted(shares.rows())
    }


def _affixed(now: pl.DataFrame, earlier: pl.DataFrame) -> dict[str, str]:
    unknown = now.filter(~pl.col("known")).filter(pl.col("share").sum().over("field") >= MIN_RESPELLED_SHARE)
    found = _common_affixes(unknown, earlier)
    # New ids may be made from others as a rule, as when each day's begin with its date.
    usual = _common_affixes(earlier.filter(pl.col("field").is_in(list(found))), earlier)
    return {
        field: f"{field!r} spells known values with {affix!r} added in {share:.0%} of its cells."
        for field, (affix, share) in sorted(found.items())
        if field not in usual
    }


def _common_affixes(values: pl.DataFrame, stems: pl.DataFrame) -> dict[str, tuple[str, float]]:
    """Per field, the prefix or suffix that makes the largest share of `values` from `stems`, if that share is large."""
    text, length = pl.col("value").str, pl.col("length")
    cuts = values.join(pl.DataFrame({"length": range(1, MAX_AFFIX_LENGTH + 1)}), how="cross")
    prefixed = cuts.select("field", "share", affix=text.head(length), value=text.slice(length))
    suffixed = cuts.select("field", "share", affix=text.tail(length), value=text.head(-length))
    shares = (
        pl.concat([prefixed, suffixed])
        .filter(pl.col("affix").str.contains(r"\D"))  # counting on adds digits to known ids too
        .join(stems, ["field", "value"], "semi")
        .group_by("field", "affix")
        .agg(pl.col("share").sum(), pl.len())
        .filter(pl.col("share") >= MIN_RESPELLED_SHARE, pl.col("len") >= MIN_AFFIXED_VALUES)
    )
    return {field: (affix, share) for field, affix, share, _ in shares.sort("share", "affix").rows()}


def _swapped(now: pl.DataFrame, earlier: pl.DataFrame) -> dict[str, str]:
    """By the Bhattacharyya coefficient of each field's values today with each field's earlier ones."""
    pairs = now.select("field", "value", "share").join(earlier.select("field", "value", "share"), "value")
    sums = pairs.group_by("field", "field_right").agg((pl.col("share") * pl.col("share_right")).sqrt().sum())
    likeness = {(field, other): figure for field, other, figure in sums.rows()}

    def resembles(field: str, other: str) -> bool:
        itself = likeness.get((field, field), 0)
        return likeness.get((field, other), 0) > max(SWAP_RATIO * itself, itself + MIN_SWAP_GAIN)

    return {
        field: f"{field!r} and {other!r} look swapped: each holds the other's values."
        for field, other in sorted(likeness)
        if field < other and resembles(field, other) and resembles(other, field)
    }
