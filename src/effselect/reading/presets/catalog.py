"""The public data sets: their columns, transforms, file names and splits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from effselect.reading.cells.chunks import Source
from effselect.reading.presets.joined import ALI_CCP_FIELDS, AliCcpFiles, MovieLensFiles
from effselect.reading.schema import CALENDAR, FieldRule


@dataclass(frozen=True)
class Pair:
    """Raw files that come in two: one with the rows, and one that those refer to."""

    rows: str
    details: str
    """The other file's name has this in place of `rows`."""
    suffix: str
    open: Callable[[Path, Path, str, bool], Source]
    """Takes both files, the encoding, and whether the rows are for training."""


@dataclass(frozen=True, kw_only=True)
class Preset:
    labels: tuple[str, ...]
    """The names that the label goes by, the usual one first."""
    fields: tuple[FieldRule, ...]
    optional_fields: tuple[FieldRule, ...] = ()
    positive_above: float | None = None
    time: str | None = None
    headerless: Mapping[int, tuple[str, ...]] = field(default_factory=dict)
    pair: Pair | None = None
    files: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Per split, the patterns of its files' names in a folder that holds the whole set."""
    valid_share: float = 0.1
    """Of DATA, where test rows are given and validation rows are not."""
    halves_test: bool = False
    """Whether, in that case, half of the test rows validate instead."""


def _fields(names: str | tuple[str, ...], transform: str = "text") -> tuple[FieldRule, ...]:
    return tuple(FieldRule.of(name, transform) for name in (names.split() if isinstance(names, str) else names))


_COUNTERS = tuple(f"I{n}" for n in range(1, 14))
_CATEGORIES = tuple(f"C{n}" for n in range(1, 27))

PRESETS = {
    "criteo": Preset(
        labels=("label", "click", "target"),
        fields=_fields(_COUNTERS, "log_square") + _fields(_CATEGORIES),
        headerless={40: ("label", *_COUNTERS, *_CATEGORIES), 39: _COUNTERS + _CATEGORIES},
        files={"train": ("train.txt*",)},
    ),
    "avazu": Preset(
        labels=("click",),
        fields=tuple(replace(FieldRule.of(part, part), column="hour") for part in CALENDAR)
        + _fields(
            "C1 banner_pos site_id site_domain site_category app_id app_domain app_category device_id "
            "device_ip device_model device_type device_conn_type C14 C15 C16 C17 C18 C19 C20 C21"
        ),
        time="hour",
        files={"train": ("train", "train.gz", "train.csv*")},
    ),
    "ipinyou": Preset(
        labels=("click",),
        fields=(
            *_fields(
                "weekday hour IP region city adexchange domain slotid slotwidth slotheight slotvisibility "
                "slotformat creative advertiser useragent"
            ),
            replace(FieldRule.of("slotprice", "bins"), edges=(1.0, 11.0, 51.0, 101.0)),
        ),
        time="timestamp",
        files={"train": ("train.log.txt*",), "test": ("test.log.txt*",)},
        valid_share=1 / 7,
    ),
    "ali-ccp": Preset(
        labels=("click",),
        fields=_fields(ALI_CCP_FIELDS),
        optional_fields=_fields("D109_14 D110_14 D127_14 D150_14 D508 D509 D702 D853", "bins"),
        pair=Pair("sample_skeleton", "common_features", ".csv", AliCcpFiles),
        files={
            "train": ("sample_skeleton_train.csv*", "ali_ccp_train*"),
            "valid": ("ali_ccp_val*",),
            "test": ("sample_skeleton_test.csv*", "ali_ccp_test*"),
        },
        halves_test=True,
    ),
    "ml-1m": Preset(
        labels=("rating",),
        positive_above=3,
        fields=_fields("user movie gender age occupation"),
        time="time",
        pair=Pair("ratings", "users", ".dat", lambda rows, users, encoding, _: MovieLensFiles(rows, users, encoding)),
        files={"train": ("ratings.dat*",)},
    ),
}
