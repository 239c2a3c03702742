"""The steps from open sources to an encoded dataset in a folder."""

import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from effselect import progress
from effselect.errors import InputError
from effselect.reading import inference
from effselect.reading.chunks import Source
from effselect.reading.counting import LEAK_AUC, FieldCounts, build_vocabulary, count_field, row_kinds
from effselect.reading.numbers import AMBIGUOUS, FORMS, OTHER
from effselect.reading.options import DataOptions
from effselect.reading.presets import PRESETS
from effselect.reading.roles import ROLE_NAMES, Roles, chunks_of, log_roles
from effselect.reading.scan import THREADS, Scan, ScannedField
from effselect.reading.schema import FieldRule, Schema
from effselect.reading.splits import TRAIN, assign_splits
from effselect.reading.writing import write_dataset

logger = logging.getLogger(__name__)


class Builder:
    """Guesses roles from the first rows, so that one pass is enough; the training rows have the last word."""

    def __init__(
        self, sources: Mapping[str, Sequence[Source]], options: DataOptions, frozen: Schema | None, min_count: int
    ) -> None:
        self._sources, self._options, self._min_count = sources, options, min_count
        self._all = [source for own in sources.values() for source in own]
        self._preset = PRESETS.get(options.preset or "")
        if frozen:
            self._undecided: set[str] = set()
            self._allowed_leaks = {rule.name for rule in frozen.fields}
            by_time = frozen.split == "time" and options.split != "random"
            split = "given" if options.valid and options.test else "time" if by_time else "random"
            self._schema = replace(frozen, split=split, encoding=options.encoding, separator=options.separator)
        else:
            roles = Roles(sources["train"], options, self._preset)
            self._undecided, self._allowed_leaks = roles.undecided, roles.allowed_leaks
            forms = (inference.count_forms(roles.sample.columns[rule.column]) for rule in roles.schema.fields)
            self._schema = replace(roles.schema, fields=tuple(map(self._inferred, roles.schema.fields, forms)))
        self._check_headers()
        if not frozen and (weight := self._schema.weight):
            self._schema = replace(self._schema, weight_decimal=options.decimal or self._weight_decimal(weight))
        log_roles(self._schema)

    def write(self, folder: Path, fingerprint: str) -> None:
        with ThreadPoolExecutor(THREADS) as pool:
            # A second round has the roles that the training rows ask for, and so is the last.
            for _ in range(2):
                with TemporaryDirectory(dir=folder) as scratch:
                    if self._attempt(folder, Path(scratch), fingerprint, pool):
                        return
        raise InputError("The data changed while it was being read. Try again once it is complete.")

    def _attempt(self, folder: Path, scratch: Path, fingerprint: str, pool: Executor) -> bool:
        options = self._options
        scan = Scan(self._sources, self._schema, self._undecided, scratch, pool)
        with progress.task("Counting and encoding"):
            splits, kind = assign_splits(scan, self._schema, options, self._preset)
            training = splits == TRAIN
            kinds = row_kinds(training, scan.labels)

            def count(field: ScannedField) -> tuple[FieldCounts, np.ndarray | None]:
                if field.waits:
                    field.learn_bins(training, options.bins)
                counted = count_field(field, kinds, scan.weights)
                if field.waits and field.rule.transform == "bins":
                    return counted, field.number_forms(training)
                undecided = field.rule.column in self._undecided
                return counted, field.text_forms(counted.occurrences) if undecided else None

            counted, forms = zip(*pool.map(count, scan.fields), strict=True)
            if not self._roles_hold(forms):
                return False
            self._check_cells(scan.fields, forms)
            self._refuse_leaks(counted)
            schema = replace(self._schema, fields=tuple(field.rule for field in scan.fields), split=kind)
            members: dict[str, list[int]] = {name: [] for name in schema.vocabularies}
            for number, rule in enumerate(schema.fields):
                members[rule.vocabulary].append(number)
            built = pool.map(
                lambda own: build_vocabulary(scan.fields[own[0]], [counted[n] for n in own], self._min_count),
                members.values(),
            )
            write_dataset(folder, schema, scan, splits, dict(zip(members, built, strict=True)), fingerprint, pool)
        return True

    def _inferred(self, rule: FieldRule, forms: np.ndarray | None) -> FieldRule:
        if forms is None or rule.edges is not None:
            return rule
        return inference.inferred(rule, forms, rule.column in self._undecided, self._options.decimal)

    def _weight_decimal(self, name: str) -> str:
        """From the first rows, or as many more as it takes where those can be read both ways."""
        sources, forms = self._sources["train"], np.zeros(FORMS, np.int64)
        for chunk in chunks_of(sources, name):
            forms += inference.count_forms(chunk.single(name))
            if inference.proven_marks(forms) or not forms[AMBIGUOUS].any():
                break
        inference.check_numbers(sources, name, forms, None)
        return inference.decimal_mark(forms)

    def _check_headers(self) -> None:
        first, *others = (source.header for source in self._all)
        for header in others:
            header.positions(self._schema.columns(labelled=True))
            if extra := [name for name in header.names if not first.match(name)]:
                logger.warning("%s: left out %s, which %s lacks.", header.source, extra, first.source)

    def _roles_hold(self, forms: Sequence[np.ndarray | None]) -> bool:
        guessed = self._schema.fields
        final = tuple(map(self._inferred, guessed, forms))
        for before, after in zip(guessed, final, strict=True):
            if before != after:
                logger.info(
                    "All training rows show what the first did not, so the data is read again. %r: %s.",
                    after.name,
                    ROLE_NAMES[after.transform],
                )
        self._schema = replace(self._schema, fields=final)
        return final == guessed

    def _check_cells(self, fields: Sequence[ScannedField], forms: Sequence[np.ndarray | None]) -> None:
        commas = any(field.waits and field.rule.decimal == "," for field in fields)
        for field, training in zip(fields, forms, strict=True):
            name = field.rule.column
            if field.objection:
                raise field.objection
            if training is not None and not field.waits:
                inference.check_ids(self._all, name, training)
            elif training is not None:
                if field.number_forms()[OTHER]:
                    inference.refuse_text(self._all, name)
                inference.check_numbers(self._all, name, training, self._options.decimal, commas_elsewhere=commas)

    def _refuse_leaks(self, counted: Sequence[FieldCounts]) -> None:
        leaks = [
            f"{rule.name!r} (AUC {own.auc:.3f})"
            for rule, own in zip(self._schema.fields, counted, strict=True)
            if own.auc >= LEAK_AUC and not self._allowed_leaks & {rule.name, rule.column}
        ]
        if leaks:
            raise InputError(
                f"Likely leak: the label {self._schema.label!r} is predicted almost perfectly by "
                f"{' and by '.join(leaks)} alone. Name such a column in --ignore, or in --allow-leak "
                "if it is really known before the click."
            )
