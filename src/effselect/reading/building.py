"""The steps from open sources to an encoded dataset in a folder."""

import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import NamedTuple

import numpy as np

from effselect import progress, ranks
from effselect.errors import InputError, require
from effselect.reading.cells.chunks import Source
from effselect.reading.counting.counts import (
    CountedVocabulary,
    Tally,
    VocabularyCounts,
    build_vocabularies,
    count_field,
)
from effselect.reading.counting.leaks import row_kinds
from effselect.reading.counting.writing import write_dataset
from effselect.reading.options import DataOptions
from effselect.reading.presets.catalog import PRESETS
from effselect.reading.roles.declared import Roles, log_roles
from effselect.reading.roles.doubts import refusal
from effselect.reading.roles.inference import Inference
from effselect.reading.roles.targets import fitted
from effselect.reading.scanning.input_sharding import local_sources
from effselect.reading.scanning.rank_offsets import RankOffsets
from effselect.reading.scanning.samples import ScannedRows
from effselect.reading.scanning.scan import Scan, ScannedField
from effselect.reading.schema import Schema
from effselect.reading.sources import Input
from effselect.reading.splits.assignment import TRAIN, assign_splits
from effselect.reading.splits.classes import classes_by_head, fullest_head
from effselect.system import reading_threads

logger = logging.getLogger(__name__)

UNEVEN_SHARE = 1.5
"""A rank with this many times its equal share of the rows keeps the others idle a third of the time."""


class Survey(NamedTuple):
    """All that is known before the rows are written."""

    schema: Schema
    scan: Scan
    places: RankOffsets
    splits: np.ndarray
    """For all ranks' rows, as `assign_splits` gives them."""
    counted: dict[str, CountedVocabulary]


class Builder:
    """Scans the input, has the roles decided from the scan, and then splits, counts and writes the rows."""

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
        self._preset = PRESETS.get(options.preset or "")
        self.inference: Inference | None = None
        self._undecided: set[str] = set()
        if frozen:
            by_time = frozen.split == "time" and options.split != "random"
            split = "given" if options.valid and options.test else "time" if by_time else "random"
            self._schema = replace(
                frozen, split=split, encoding=options.encoding, separator=options.separator, quoting=options.quoting
            )
        else:
            roles = Roles(sources["train"], options, self._preset)
            self.inference = Inference(roles, sources, options)
            self._schema, self._undecided = self.inference.schema, roles.open
        self._check_headers()

    def write(self, folder: Path, fingerprint: str) -> None:
        with ThreadPoolExecutor(reading_threads()) as pool, TemporaryDirectory(dir=folder) as scratch:
            survey = self.survey(Path(scratch), pool)
            self._refuse_doubts()
            log_roles(survey.schema)
            with progress.task("Encoding"):
                write_dataset(folder, *survey, fingerprint, pool)

    def survey(self, scratch: Path, pool: Executor) -> Survey:
        """Scan, split and count. Doubts about roles are left in `inference`, and their likelier answers are used."""
        scan, inference = self._scan(scratch, pool), self.inference
        with progress.task("Counting"):
            rank_offsets = RankOffsets(scan.rows)
            if rank_offsets.largest_share > UNEVEN_SHARE / ranks.count():
                logger.warning(
                    "One rank holds %.0f%% of the rows, and the others will wait for it. Files that are compressed, "
                    "or have line breaks inside quotes, are not cut: give more of them, of like size.",
                    100 * rank_offsets.largest_share,
                )
            scan.targets.require_one_convention()
            if inference:
                inference.decide_time(ScannedRows(scan, rank_offsets, [np.ones(rank_offsets.rows["train"], bool)]))
                scan = self._revised(scan, inference.schema, scratch, pool)
            try:
                splits, kind = assign_splits(scan, rank_offsets, self._schema, self._options, self._preset)
            except InputError:
                self._refuse_doubts(("time", "time_format"))  # another answer may well give a split
                raise
            targets, training = rank_offsets.whole(scan.labels), splits == TRAIN
            classes = classes_by_head(targets, [rule.numeric for rule in self._schema.targets], training)
            fullest_first = np.roll(classes, -fullest_head(classes, training), axis=0)

            def sample(labels: np.ndarray) -> tuple[ScannedRows, np.ndarray]:
                # Equally many rows of each class show the most about a rare label.
                rows = ScannedRows(scan, rank_offsets, [training & (labels == label) for label in (0, 1)])
                return rows, labels[rows.rows]

            if inference:
                inference.decide_features(scan, list(map(sample, fullest_first)))
                scan = self._revised(scan, inference.schema, scratch, pool)
                inference.decide_numbers(scan, rank_offsets.local(training))
                scan = self._revised(scan, inference.schema, scratch, pool)
            kinds = [rank_offsets.local(row_kinds(training, labels)) for labels in classes]
            counted = self._count(scan, rank_offsets.local(training), kinds, pool)
            if inference:
                relations = {
                    field.rule.name: relation
                    for name, fields in scan.by_vocabulary.items()
                    for field, relation in zip(fields, counted[name].vocabulary.relations, strict=True)
                }
                inference.find_outcomes(relations, sample(fullest_first[0])[0])
        weights = None if scan.weights is None else rank_offsets.whole(scan.weights.read())
        rules = fitted(self._schema.targets, targets, training, weights)
        schema = replace(self._schema, fields=tuple(field.rule for field in scan.fields), targets=rules, split=kind)
        return Survey(schema, scan, rank_offsets, splits, counted)

    def _refuse_doubts(self, about: Sequence[str] = ()) -> None:
        """Raise one error that lists all doubts. With `about`, only if one of them is about these options."""
        doubts = self.inference.doubts if self.inference else []
        if any(not about or doubt.option in about for doubt in doubts):
            raise refusal(doubts, self._options)

    def _revised(self, scan: Scan, schema: Schema, scratch: Path, pool: Executor) -> Scan:
        """The scan under a revised schema. The input is read again only if the scan has kept too little of it."""
        if schema == self._schema:
            return scan
        self._schema = schema
        if all(ranks.gathered(ranks.on_each(lambda: scan.adopt(schema, pool)))):
            return scan
        logger.info("All rows show what the first did not, so the data is read again.")
        scan.fields.clear()
        again = self._scan(scratch, pool)
        require(
            all(ranks.gathered(np.array_equal(again.labels, scan.labels, equal_nan=True))),
            "The data changed while it was being read. Try again once it is complete.",
        )
        return again

    def _scan(self, scratch: Path, pool: Executor) -> Scan:
        def scan(*, divide: bool) -> Scan:
            share = {
                split: local_sources(self._sources[split], inputs, divide=divide)
                for split, inputs in self._inputs.items()
            }
            return Scan(share, self._schema, self._undecided, Path(mkdtemp(dir=scratch)), pool, reading_threads())

        if ranks.count() > 1:
            # Whole files tell a real fault from a cut inside quotes, and know their line numbers.
            with suppress(InputError):
                return ranks.on_each(lambda: scan(divide=True))
        return ranks.on_each(lambda: scan(divide=False))

    def _count(
        self, scan: Scan, training: np.ndarray, kinds_by_head: Sequence[np.ndarray], pool: Executor
    ) -> dict[str, CountedVocabulary]:
        members = scan.by_vocabulary

        def tally(field: ScannedField) -> Tally:
            if field.needs_bins:
                field.learn_bins(training, self._options.bins)
            return count_field(field, training, kinds_by_head, scan.weights)

        def counts(name: str) -> VocabularyCounts:
            tallies = list(map(tally, members[name]))
            return VocabularyCounts(members[name][0].table.texts, tallies)

        # Largest first: ranks then merge vocabularies of like size at a time, and threads finish together.
        sizes = ranks.summed(np.array([len(fields[0].table) for fields in members.values()]))
        names = [self._schema.vocabularies[n] for n in np.argsort(-sizes, kind="stable")]
        groups = [names[start : start + ranks.count()] for start in range(0, len(names), ranks.count())]
        # Exchanges between ranks must keep their order, so those stay in one thread.
        each = pool.map if ranks.count() == 1 else map
        built = each(lambda group: build_vocabularies(list(map(counts, group)), self._min_count), groups)
        counted = dict(zip(names, chain.from_iterable(built), strict=True))
        return {name: counted[name] for name in members}

    def _check_headers(self) -> None:
        first, *others = (source.header for source in chain.from_iterable(self._sources.values()))
        for header in others:
            header.positions(self._schema.columns(labelled=True))
            if extra := [name for name in header.names if not first.match(name)]:
                logger.warning("%s: left out %s, which %s lacks.", header.source, extra, first.source)
