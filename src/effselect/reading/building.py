"""The steps from open sources to an encoded dataset in a folder."""

import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np

from effselect import progress, ranks
from effselect.errors import InputError
from effselect.reading import inference
from effselect.reading.chunks import Source
from effselect.reading.counting import (
    HELD_OUT,
    LEAK_AUC,
    Census,
    Counted,
    Tally,
    build_vocabularies,
    count_field,
    row_kinds,
)
from effselect.reading.numbers import AMBIGUOUS, FORMS, OTHER
from effselect.reading.options import DataOptions
from effselect.reading.places import Places
from effselect.reading.presets import PRESETS
from effselect.reading.roles import ROLE_NAMES, Roles, chunks_of, log_roles
from effselect.reading.scan import Scan, ScannedField
from effselect.reading.schema import FieldRule, Schema
from effselect.reading.sharing import own_share
from effselect.reading.sources import Input
from effselect.reading.splits import TRAIN, assign_splits
from effselect.reading.writing import write_dataset
from effselect.system import reading_threads

logger = logging.getLogger(__name__)

UNEVEN_SHARE = 1.5


class Builder:
    """Guesses roles from the first rows, so that one pass is enough; the training rows have the last word."""

    def __init__(
        self,
        inputs: Mapping[str, Sequence[Input]],
        sources: Mapping[str, Sequence[Source]],
        options: DataOptions,
        frozen: Schema | None,
        min_count: int,
    ) -> None:
        self._sources, self._options, self._min_count = sources, options, min_count
        self._inputs = inputs
        self._all = [source for own in sources.values() for source in own]
        self._preset = PRESETS.get(options.preset or "")
        if frozen:
            self._undecided: set[str] = set()
            self._allowed_leaks = {rule.name for rule in frozen.fields}
            by_time = frozen.split == "time" and options.split != "random"
            split = "given" if options.valid and options.test else "time" if by_time else "random"
            self._schema = replace(
                frozen, split=split, encoding=options.encoding, separator=options.separator, quoting=options.quoting
            )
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
        with ThreadPoolExecutor(reading_threads()) as pool:
            # A second round has the roles that the training rows ask for, and so is the last.
            for _ in range(2):
                with TemporaryDirectory(dir=folder) as scratch:
                    if self._attempt(folder, self._scan(Path(scratch), pool), fingerprint, pool):
                        return
        raise InputError("The data changed while it was being read. Try again once it is complete.")

    def _scan(self, scratch: Path, pool: Executor) -> Scan:
        def scan(*, divide: bool) -> Scan:
            own = {
                split: own_share(self._sources[split], inputs, divide=divide) for split, inputs in self._inputs.items()
            }
            return Scan(own, self._schema, self._undecided, Path(mkdtemp(dir=scratch)), pool, reading_threads())

        if ranks.count() > 1:
            # Whole files tell a real fault from a cut inside quotes, and know their line numbers.
            with suppress(InputError):
                return ranks.on_each(lambda: scan(divide=True))
        return ranks.on_each(lambda: scan(divide=False))

    def _attempt(self, folder: Path, scan: Scan, fingerprint: str, pool: Executor) -> bool:
        scan.targets.require_one_convention()
        with progress.task("Counting and encoding"):
            places = Places(scan.rows)
            if places.largest_share > UNEVEN_SHARE / ranks.count():
                logger.warning(
                    "One rank holds %.0f%% of the rows, and the others will wait for it. Files that are compressed, "
                    "or have line breaks inside quotes, are not cut: give more of them, of like size.",
                    100 * places.largest_share,
                )
            splits, kind = assign_splits(scan, places, self._schema, self._options, self._preset)
            counted, forms = self._count(scan, places.own(row_kinds(splits == TRAIN, places.whole(scan.labels))), pool)
            if not self._roles_hold(forms):
                return False
            ranks.on_each(lambda: self._check_cells(scan.fields, forms))
            self._refuse_leaks(counted)
            schema = replace(self._schema, fields=tuple(field.rule for field in scan.fields), split=kind)
            write_dataset(folder, schema, scan, places, splits, counted, fingerprint, pool)
        return True

    def _count(
        self, scan: Scan, kinds: np.ndarray, pool: Executor
    ) -> tuple[dict[str, Counted], list[np.ndarray | None]]:
        """The vocabularies, and for each field whose role or decimal mark is open, its training cells' forms."""
        training, forms = kinds != HELD_OUT, dict[ScannedField, np.ndarray]()
        members = scan.teams

        def tally(field: ScannedField) -> Tally:
            if field.waits:
                field.learn_bins(training, self._options.bins)
            own = count_field(field, kinds, scan.weights)
            if field.waits and field.rule.transform == "bins":
                forms[field] = field.number_forms(training)
            elif field.rule.column in self._undecided:
                forms[field] = field.text_forms(own.occurrences)
            return own

        def census(name: str) -> Census:
            tallies = list(map(tally, members[name]))
            return Census(members[name][0].table.texts, tallies)

        # Largest first: ranks then merge vocabularies of like size at a time, and threads finish together.
        sizes = ranks.summed(np.array([len(own[0].table) for own in members.values()]))
        names = [self._schema.vocabularies[place] for place in np.argsort(-sizes, kind="stable")]
        groups = [names[start : start + ranks.count()] for start in range(0, len(names), ranks.count())]
        # Exchanges between ranks must keep their order, so those stay in one thread.
        each = pool.map if ranks.count() == 1 else map
        built = each(lambda group: build_vocabularies(list(map(census, group)), self._min_count), groups)
        counted = dict(zip(names, chain.from_iterable(built), strict=True))
        found = [ranks.summed(forms[field]) if field in forms else None for field in scan.fields]
        return {name: counted[name] for name in members}, found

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

    def _refuse_leaks(self, counted: Mapping[str, Counted]) -> None:
        aucs = {name: iter(own.vocabulary.aucs) for name, own in counted.items()}
        leaks = [
            f"{rule.name!r} (AUC {auc:.3f})"
            for rule in self._schema.fields
            if (auc := next(aucs[rule.vocabulary])) >= LEAK_AUC and not self._allowed_leaks & {rule.name, rule.column}
        ]
        if leaks:
            raise InputError(
                f"Likely leak: the label {self._schema.label!r} is predicted almost perfectly by "
                f"{' and by '.join(leaks)} alone. Name such a column in --ignore, or in --allow-leak "
                "if it is really known before the click."
            )
