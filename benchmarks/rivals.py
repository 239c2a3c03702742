"""What teams shrink tables with today, each searched for its fewest bytes with hindsight on the test rows.

Every rival may keep only the most frequent ids of all tables. The others then get the mean of the dropped rows by
traffic. So does the unknown id, unless it does better with its own row. Bytes count codes, scales, codebooks, those
rows and the map from id to slot.
"""

import copy
import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import faiss
import numpy as np
import torch
from ordinary_models import COLUMNS, Ordinary, auc
from scipy import sparse
from torch import nn

# The two that are reported come first, and decide what the unknown id gets.
LOSSES = (0.001, 0.0005, 0.00025, 0.0, 0.00075, 0.0015, 0.002)
# Neighbouring cut-offs differ by this factor in the ids that they keep.
CUT_OFF_STEP = 1.03
BITMAP_BITS_PER_ID = 1.25
# By the bits of one code, the numbers of codes that a row is tried with.
PRODUCT_CODES = {2: (2, 8, 32), 4: (1, 2, 4, 8, 16, 32), 6: (1, 2, 4, 8, 16), 8: (2, 4, 8, 16)}
RESIDUAL_CODES = {2: (1, 2, 4, 8), 4: (1, 2, 3, 4, 6, 8, 12, 16, 24), 6: (1, 2, 4, 6, 8, 12, 16), 8: (1, 2, 4, 6, 8)}


class Point(NamedTuple):
    setting: str
    bytes: int
    loss: float


def fewest_bytes(points: list[Point], loss: float) -> float:
    return min((point.bytes for point in points if point.loss <= loss), default=math.inf)


def row_bytes(bits: int) -> int:
    """The codes, and a scale and a zero point in fp16, as FBGEMM stores its narrow rows."""
    return COLUMNS * bits // 8 + 4


def rounded(rows: np.ndarray, bits: int) -> np.ndarray:
    """Each row on an even grid over its range, or over the narrower range that gives it the least error."""
    low, high, top = rows.min(1, keepdims=True), rows.max(1, keepdims=True), 2**bits - 1
    best = np.full_like(rows, np.inf)
    for clip in (0, 0.03, 0.06, 0.1, 0.15, 0.2, 0.25) if bits < 8 else (0,):
        zero = (low + clip * (high - low)).astype(np.float16).astype(np.float32)
        scale = ((1 - 2 * clip) * (high - low) / top).astype(np.float16).clip(2**-24).astype(np.float32)
        trial = zero + scale * ((rows - zero) / scale).round().clip(0, top)
        is_closer = np.square(trial - rows).sum(1) < np.square(best - rows).sum(1)
        best[is_closer] = trial[is_closer]
    return best


class Table:
    """A field's rows from the most to the least frequent, with the unknown id last. Only tested rows are decoded."""

    def __init__(self, weight: torch.Tensor, train_ids: torch.Tensor, test_ids: torch.Tensor):
        counts, shuffled = np.bincount(train_ids, minlength=len(weight)), np.random.default_rng(0).random(len(weight))
        self.weight, self.ids = weight, np.lexsort((shuffled, -counts))
        self.counts, self.rows = counts[self.ids], weight.numpy()[self.ids]
        self.tested = np.flatnonzero(np.isin(self.ids, test_ids))
        # The unknown id has no training traffic, but must keep its row where nothing else is dropped.
        self.traffic = self.counts.clip(1e-6)

    def shared_rows(self, kept: int, buckets: int) -> np.ndarray:
        """For each tested id past the first `kept`, the mean by traffic of its bucket of such ids, in int8."""
        traffic = self.traffic[kept:].astype(np.float32)
        # A random bucket for each id stands for an ideal hash function.
        bucket = np.random.default_rng(0).integers(buckets, size=len(self.ids))[self.ids[kept:]]
        members = sparse.csc_array((traffic, bucket, np.arange(len(bucket) + 1)), shape=(buckets, len(bucket)))
        used, place = np.unique(bucket[self.tested[self.tested >= kept] - kept], return_inverse=True)
        return rounded((members @ self.rows[kept:])[used] / members.sum(1)[used, None], 8)[place]

    def map_bytes(self, kept: int) -> int:
        """The cheapest of a rank bitmap, a list of the kept ids and a list of the dropped ones."""
        ids = len(self.ids)
        return math.ceil(min(BITMAP_BITS_PER_ID * ids, min(kept, ids - kept) * math.ceil(math.log2(ids))) / 8)


class Setting(Protocol):
    def bytes(self, table: Table, kept: int) -> int: ...

    def tested_rows(self, table: Table, kept: int) -> np.ndarray: ...


@dataclass
class RowWise:
    bits: int
    buckets: int = 1
    """Rows that a table's dropped ids are hashed to."""
    int8_up_to: int = 0
    """Tables of so few rows stay in int8."""
    decoded: dict[Table, np.ndarray] = field(default_factory=dict, repr=False)

    def bits_of(self, table: Table) -> int:
        return 8 if len(table.ids) <= self.int8_up_to else self.bits

    def bytes(self, table: Table, kept: int) -> int:
        shared = min(self.buckets, len(table.ids) - kept) * row_bytes(8)
        return kept * row_bytes(self.bits_of(table)) + shared + table.map_bytes(kept)

    def tested_rows(self, table: Table, kept: int) -> np.ndarray:
        if table not in self.decoded:
            self.decoded[table] = rounded(table.rows[table.tested], self.bits_of(table))
        shared = table.shared_rows(kept, min(self.buckets, len(table.ids) - kept))
        return np.concatenate([self.decoded[table][table.tested < kept], shared])


@dataclass
class Hashed:
    """No map: a table has as many int8 buckets as the cut-off leaves it ids, and no collisions if it leaves all."""

    def bytes(self, table: Table, kept: int) -> int:
        return (kept + 1) * row_bytes(8)

    def tested_rows(self, table: Table, kept: int) -> np.ndarray:
        return rounded(table.rows[table.tested], 8) if kept + 1 == len(table.ids) else table.shared_rows(0, kept + 1)


@dataclass
class Quantised:
    """A Faiss quantiser for each table, with its codebook in int8. A table stays in int8 where that is smaller."""

    is_residual: bool
    codes: int
    bits: int
    int8: RowWise = field(default_factory=lambda: RowWise(8), repr=False)
    decoded: dict[Table, np.ndarray] = field(default_factory=dict, repr=False)

    def bytes(self, table: Table, kept: int) -> int:
        codebook_rows = 2**self.bits * (self.codes if self.is_residual else 1)
        coded = (codebook_rows + 1) * row_bytes(8) + math.ceil(kept * self.codes * self.bits / 8)
        return min(coded + table.map_bytes(kept), self.int8.bytes(table, kept))

    def tested_rows(self, table: Table, kept: int) -> np.ndarray:
        if self.bytes(table, kept) == self.int8.bytes(table, kept):
            return self.int8.tested_rows(table, kept)
        if table not in self.decoded:
            quantiser = self.trained_on(table)
            self.decoded[table] = quantiser.decode(quantiser.compute_codes(table.rows[table.tested]))
        return np.concatenate([self.decoded[table][table.tested < kept], table.shared_rows(kept, 1)])

    def trained_on(self, table: Table) -> faiss.Quantizer:
        """Rows are sampled by traffic, which leaves less error on the test rows than an even sample does."""
        # Faiss asks for 39 to 256 points for each centroid. The residual quantiser trains fast enough for more.
        size = min(10 * len(table.ids), 256 * 2**self.bits, 30_000 if self.is_residual else 10_000)
        sample = np.random.default_rng(0).choice(table.rows, size, p=table.counts / table.counts.sum())
        kind = faiss.ResidualQuantizer if self.is_residual else faiss.ProductQuantizer
        quantiser = kind(COLUMNS, self.codes, self.bits)
        quantiser.cp.min_points_per_centroid = 1
        if self.is_residual:
            # Plain k-means with no beam trains 70 times faster than the default, to about the same error.
            beam, quantiser.max_beam_size, quantiser.train_type = quantiser.max_beam_size, 1, quantiser.Train_default
            quantiser.train(sample)
            quantiser.max_beam_size = beam
        else:
            quantiser.cp.niter = 10
            quantiser.train(sample)
        codebook = quantiser.codebooks if self.is_residual else quantiser.centroids
        faiss.copy_array_to_vector(rounded(faiss.vector_to_array(codebook).reshape(-1, COLUMNS), 8).ravel(), codebook)
        if self.is_residual:
            quantiser.compute_codebook_tables()
        else:
            quantiser.sync_transposed_centroids()
        return quantiser


def quantisers(is_residual: bool, codes_by_bits: dict[int, tuple[int, ...]]) -> Iterator[Setting]:
    """From the shortest code up: one test rules out a code that is too short, and few tests one that is too long."""
    shapes = ((codes, bits) for bits, counts in codes_by_bits.items() for codes in counts)
    return (Quantised(is_residual, *shape) for shape in sorted(shapes, key=math.prod))


def rivals() -> dict[str, Iterable[Setting]]:
    return {
        "int8": [RowWise(8)],
        "int4": [RowWise(4), RowWise(4, int8_up_to=256)],
        "int2": [RowWise(2), RowWise(2, int8_up_to=256)],
        "hashing": [RowWise(8, buckets=4), RowWise(8, buckets=256), Hashed()],
        "product": quantisers(False, PRODUCT_CODES),
        "residual": quantisers(True, RESIDUAL_CODES),
    }


class Search:
    """Writes a setting's rows into a copy of the model, and tests it. A cut-off is an index into `cut_offs`."""

    def __init__(self, run: Ordinary, keeps_unknown: bool):
        self.keeps_unknown = keeps_unknown
        self.model, self.test, self.full_auc = copy.deepcopy(run.model), run.test, auc(run.model, run.test)
        self.tables = [
            Table(
                module.weight.detach(),
                *(torch.cat([ids[path.rpartition(".")[2]] for ids, _ in part]) for part in (run.train, run.test)),
            )
            for path, module in self.model.named_modules()
            if isinstance(module, nn.Embedding)
        ]
        # Ids of equal count are dropped evenly from all tables, so that a cut-off can fall between two counts.
        counts = [table.counts[:-1] for table in self.tables]
        owners = np.repeat(np.arange(len(counts)), [len(some) for some in counts])
        owners = owners[np.lexsort((np.random.default_rng(0).random(len(owners)), -np.concatenate(counts)))]
        totals = np.unique(np.geomspace(1, len(owners), round(math.log(len(owners), CUT_OFF_STEP))).round())
        self.cut_offs = [np.bincount(owners[: int(total)], minlength=len(counts)).tolist() for total in totals]

    def bytes(self, setting: Setting, cut_off: int) -> int:
        return sum(
            setting.bytes(table, kept) + row_bytes(8) * (self.keeps_unknown and kept + 1 < len(table.ids))
            for table, kept in zip(self.tables, self.cut_offs[cut_off], strict=True)
        )

    def measure(self, setting: Setting, cut_off: int) -> Point:
        for table, kept in zip(self.tables, self.cut_offs[cut_off], strict=True):
            table.weight.numpy()[table.ids[table.tested]] = setting.tested_rows(table, kept)
            if self.keeps_unknown:
                table.weight.numpy()[:1] = rounded(table.rows[-1:], 8)
        name = f"{setting}, {sum(self.cut_offs[cut_off])} ids{' and the unknown one' * self.keeps_unknown}"
        return Point(name, self.bytes(setting, cut_off), self.full_auc - auc(self.model, self.test))

    def improve(self, setting: Setting, known: list[Point], losses: Iterable[float] = LOSSES) -> list[Point]:
        """Points measured in bisecting the cut-off, for each loss at which the setting beats the `known` points."""
        measured: dict[int, Point] = {}
        for loss in losses:
            fewest = fewest_bytes([*known, *measured.values()], loss)
            high = bisect_left(range(len(self.cut_offs)), fewest, key=lambda n: self.bytes(setting, n)) - 1
            # A larger size that clearly missed settles it; the loss is too noisy to trust a near miss.
            if high < 0 or any(n >= high and point.loss > loss + 0.0005 for n, point in measured.items()):
                continue
            # Step down from `high` by growing strides until a size misses, and then bisect.
            low, high, stride = -1, high + 1, 1
            while high - low > 1:
                middle = max(high - stride, (low + high) // 2)
                if middle not in measured:
                    measured[middle] = self.measure(setting, middle)
                low, high = (low, middle) if measured[middle].loss <= loss else (middle, high)
                stride *= 4
        return list(measured.values())


def rival_points(run: Ordinary) -> dict[str, list[Point]]:
    """By rival, all that the search measured: the setting, its bytes and its loss of test AUC."""

    def int8_bytes(search: Search) -> float:
        points = search.improve(RowWise(8), [], LOSSES[:2])
        return math.prod(fewest_bytes(points, loss) for loss in LOSSES[:2])

    search, points = min((Search(run, keeps_unknown) for keeps_unknown in (False, True)), key=int8_bytes), {}
    for name, settings in rivals().items():
        points[name] = []
        for setting in settings:
            points[name] += search.improve(setting, points[name])
    return points
