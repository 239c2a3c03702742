"""The files of each split, in a folder that holds a whole public data set."""

import re
from fnmatch import fnmatch
from pathlib import Path

from effselect.reading.formats.folders import children
from effselect.reading.formats.suffixes import data_suffix, format_of
from effselect.reading.presets.catalog import Preset

_SPLIT_WORDS = {"train": {"train", "training"}, "valid": {"val", "valid", "validation", "dev"}, "test": {"test"}}


def files_of_split(folder: Path, preset: Preset | None, split: str | None) -> list[Path]:
    """Files or folders: those with the preset's own names, or else those that are named after the split.

    Without a split, only the preset's own names for training files count.
    """
    if not preset or not folder.is_dir():
        return []
    paths = children(folder)
    found = _by_preset(paths, preset, split or "train")
    if not found and split:
        training = _by_preset(paths, preset, "train") or _by_word(paths, "train")
        if training and any(_by_word(paths, other) for other in ("valid", "test")):
            found = _by_word(paths, split)
            # A set is often kept in two formats.
            found = [path for path in found if data_suffix(path) == data_suffix(training[0])] or found
            found = [path for path in found if path not in training or split == "train"]
    # A file that was unpacked often lies beside its archive.
    return [path for path in found if not path.suffix or path.with_suffix("") not in found]


def _by_preset(paths: list[Path], preset: Preset, split: str) -> list[Path]:
    matches = ([path for path in paths if fnmatch(path.name, pattern)] for pattern in preset.files.get(split, ()))
    return next(filter(None, matches), [])


def _by_word(paths: list[Path], split: str) -> list[Path]:
    """`test.csv`, `criteo_test_2.parquet` or `split=test`. The last such word counts, as in `train_valid.csv`."""

    def split_of(path: Path) -> str | None:
        words = reversed(re.findall("[a-z]+", path.name.lower()))
        return next((name for word in words for name, spellings in _SPLIT_WORDS.items() if word in spellings), None)

    return [path for path in paths if split_of(path) == split and (not path.is_file() or format_of(path))]
