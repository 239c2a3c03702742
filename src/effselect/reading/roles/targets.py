"""Which columns are predicted, and how their cells become targets."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from effselect.dataset.task import NumericHead
from effselect.errors import InputError, require
from effselect.reading.cells.chunks import Header, Source, folded
from effselect.reading.cells.targets import label_meanings
from effselect.reading.options import DataOptions
from effselect.reading.presets.catalog import Preset
from effselect.reading.scanning.samples import first_rows
from effselect.reading.schema import TargetRule


def names_in(texts: Sequence[str], header: Header) -> list[str]:
    """Commas separate names, unless a column is called just that."""
    names = []
    for text in texts:
        parts = text.split(",")
        while parts:
            count = next((n for n in range(len(parts), 1, -1) if header.match(",".join(parts[:n]))), 1)
            names.append(",".join(parts[:count]))
            del parts[:count]
    return names


def target_rules(sources: Sequence[Source], options: DataOptions, preset: Preset | None) -> tuple[TargetRule, ...]:
    """The labels and then the numbers, each in the order given. A preset's label stands in where none is named."""
    header = sources[0].header
    labels = [header.find(name, " for the label") for name in names_in(options.labels, header)]
    numbers = [header.find(name, " for --regression") for name in names_in(options.regression, header)]
    if not labels and not numbers:
        listed = ", ".join(map(repr, header.names[:30]))
        if not preset:
            raise InputError(f"Name the column to predict with --label or --regression. {header.source} has {listed}.")
        labels = [header.find(next(filter(header.match, preset.labels), preset.labels[0]), " for the label")]
    for name in (names := labels + numbers):
        require(names.count(name) == 1, f"{name!r} is named twice as a target, in --label or --regression. Keep one.")
    thresholds = _thresholds(options.thresholds, labels, sources)
    by_preset = {name: preset.positive_above for name in labels if preset and folded(name) in preset.labels}
    rules = (
        TargetRule(column=name, positive_from=thresholds[name])
        if name in thresholds
        else TargetRule(column=name, positive_above=by_preset.get(name))
        for name in labels
    )
    return *rules, *(TargetRule(column=name, numeric=True) for name in numbers)


def fitted(
    rules: Sequence[TargetRule], targets: np.ndarray, training: np.ndarray, weights: np.ndarray | None
) -> tuple[TargetRule, ...]:
    """With the training rows' mean and deviation, for each numeric target that has none yet."""
    result = list(rules)
    for number, rule in enumerate(rules):
        if rule.numeric and rule.mean is None:
            rows = training & ~np.isnan(targets[:, number])
            head = NumericHead.fitted(rule.column, targets[rows, number], None if weights is None else weights[rows])
            result[number] = replace(rule, mean=head.mean, deviation=head.deviation)
    return tuple(result)


def _thresholds(texts: Sequence[str], labels: Sequence[str], sources: Sequence[Source]) -> Mapping[str, float]:
    """By label. A number alone is for a lone label, or else for those whose first rows are not two classes already."""
    header, given = sources[0].header, dict[str, float]()
    for text in texts:
        for part in [text] if header.match(text.rpartition("=")[0]) else text.split(","):
            column, _, number = part.rpartition("=")
            name = column and header.find(column, " for --positive-from")
            require(not name or name in labels, f"--positive-from names {name!r}, which is not in --label. Add it.")
            require(name not in given, f"--positive-from gives two numbers for {name or 'the labels'}. Keep one.")
            given[name] = _finite(number)
    if "" not in given:
        return given
    for_others, others = given.pop(""), [name for name in labels if name not in given]
    if len(labels) > 1 and others:
        samples = first_rows(sources, others)
        others = [name for name in others if not _are_two_classes(label_meanings(samples[name].table.texts))]
    require(
        bool(others),
        f"--positive-from {for_others:g} finds no label of ratings or other numbers to apply to. "
        f"Leave it out, or name a column of --label, as in --positive-from rating={for_others:g}.",
    )
    return given | dict.fromkeys(others, for_others)


def _are_two_classes(meanings: np.ndarray) -> bool:
    return not (np.isinf(meanings).any() or {-1, 0} <= set(meanings))


def _finite(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    require(math.isfinite(number), f"--positive-from takes a number, as in 4 or rating=4, not {text!r}.")
    return number
