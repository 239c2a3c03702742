"""Seeded long-tailed clicks whose causes are known, for the demo, tests and benchmarks."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

CHUNK_ROWS = 250_000
"""Rows that are drawn at a time, which bounds the memory. A seed's rows depend on it."""
LATENT_DIM = 4
"""The rank of an interaction: low enough for a model with small embeddings to learn it."""
_HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)


@dataclass(frozen=True)
class GeneratedField:
    """A field whose value of rank r is drawn with a probability near `r ** -skew`."""

    name: str
    values: int
    skew: float = 1.1
    effect: float = 0.0
    """Standard deviation of its values' main effects on the logit; 0 makes the field noise."""
    copy_of: str | None = None
    """An earlier field that this one repeats under other ids."""
    turnover: float = 0.0
    """The share of its values that each day of drift replaces with new ids, which have new effects."""


@dataclass(frozen=True)
class Interaction:
    """A term of the logit that depends on these fields jointly, with this standard deviation."""

    fields: tuple[str, ...]
    strength: float


@dataclass(frozen=True)
class ClickGenerator:
    """Generates labelled rows. The seed fixes the effects and the rows."""

    fields: tuple[GeneratedField, ...]
    interactions: tuple[Interaction, ...] = ()
    intercept: float = -1.4
    seed: int = 0

    @classmethod
    def small(cls, seed: int = 0) -> Self:
        """Eight fields, for some tens of thousands of rows."""
        fields = (
            GeneratedField("user", 40_000, 0.9, effect=0.4),
            GeneratedField("item", 10_000, effect=0.7),
            GeneratedField("site", 300, effect=0.5),
            GeneratedField("device", 12, effect=0.3),
            GeneratedField("hour", 24, 0.2, effect=0.2),
            GeneratedField("item_url", 10_000, copy_of="item"),
            GeneratedField("session", 30_000, 0.7),
            GeneratedField("server", 50, 0.3),
        )
        return cls(fields, (Interaction(("device", "hour"), 0.6),), seed=seed)

    @classmethod
    def criteo_like(cls, seed: int = 0) -> Self:
        """39 fields, with about 650,000 candidate values in the training share of 2 million rows."""
        counters = (40, 90, 110, 25, 200, 120, 70, 60, 80, 8, 30, 45, 55)
        categories: tuple[int, ...] = (1500, 550, 10**7, 2_200_000, 300, 24, 12_500, 630, 3, 93_000, 5700, 10**7, 3200)
        categories += (27, 15_000, 5_500_000, 10, 5700, 2200, 4, 7_000_000, 18, 15, 290_000, 105, 140_000)
        names = [f"I{n}" for n in range(1, 14)] + [f"C{n}" for n in range(1, 27)]
        effects = (0.3, 0.15, 0.0, 0.2, 0.1)
        copies = {"C12": "C3", "C19": "C2"}
        fields = tuple(
            GeneratedField(name, values, 1.05, effects[n % len(effects)], copies.get(name))
            for n, (name, values) in enumerate(zip(names, counters + categories, strict=True))
        )
        pairs = (("I1", "C6"), ("C2", "C17"), ("C7", "C14"), ("I4", "C23"))
        return cls(fields, tuple(Interaction(pair, 0.35) for pair in pairs), intercept=-1.5, seed=seed)

    def frame(self, rows: int, day: int = 0, drift: int = 0) -> pl.DataFrame:
        """`click`, then one text column per field. Each `day` has other rows; `drift` counts the days of turnover."""
        return pl.concat(self.chunks(rows, day, drift))

    def write_csv(self, path: Path, rows: int) -> None:
        with path.open("wb") as file:
            for number, chunk in enumerate(self.chunks(rows)):
                chunk.write_csv(file, include_header=number == 0)

    def chunks(self, rows: int, day: int = 0, drift: int = 0) -> Iterator[pl.DataFrame]:
        for start in range(0, rows, CHUNK_ROWS):
            random = np.random.default_rng([self.seed, start + (day << 40)])
            size = min(CHUNK_ROWS, rows - start)
            ranks: dict[str, np.ndarray] = {}
            for field in self.fields:
                ranks[field.name] = (
                    ranks[field.copy_of] if field.copy_of else _drifted(field, _draw(field, size, random), drift)
                )
            clicks = random.random(size) < 1 / (1 + np.exp(-self.logits(ranks)))
            columns = {name: self.text(name, drawn) for name, drawn in ranks.items()}
            yield pl.DataFrame({"click": clicks.astype(np.int8), **columns})

    def logits(self, ranks: dict[str, np.ndarray]) -> np.ndarray:
        """The true logit of rows, given each field's value by rank."""
        logits = self.intercept + sum(self.main_effects(name, drawn) for name, drawn in ranks.items())
        for number, term in enumerate(self.interactions):
            for axis in range(LATENT_DIM):
                factors = [self._normal(name, ranks[name], 1 + number * LATENT_DIM + axis) for name in term.fields]
                logits = logits + term.strength / LATENT_DIM**0.5 * np.prod(factors, axis=0)
        return np.asarray(logits)

    def main_effects(self, name: str, ranks: np.ndarray) -> np.ndarray:
        """What these values of a field add to the logit on their own."""
        return self.fields[self._positions[name]].effect * self._normal(name, ranks, 0)

    def text(self, name: str, ranks: np.ndarray) -> pl.Series:
        """These values of a field as they are written: eight hex digits, distinct for each rank."""
        # An odd multiplier is a bijection on 32 bits.
        ids = (ranks.astype(np.uint32) + np.uint32(self._positions[name] << 20)) * np.uint32(0x9E3779B1)
        digits = _HEX_DIGITS[(ids[:, None] >> np.arange(28, -4, -4, dtype=np.uint32)) & 15]
        return pl.Series(name, digits.view("S8").ravel()).cast(pl.String)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {field.name: position for position, field in enumerate(self.fields)}

    def _normal(self, name: str, ranks: np.ndarray, stream: int) -> np.ndarray:
        """A fixed standard normal per value. Far ranks wrap around, which bounds the memory."""
        position = self._positions[name]
        size = 1 << 18 if self.fields[position].turnover else min(self.fields[position].values, 1 << 18)
        return np.random.default_rng([self.seed, position, stream, 1]).standard_normal(size)[ranks % size]


def _drifted(field: GeneratedField, ranks: np.ndarray, days: int) -> np.ndarray:
    """Each rank passes to a new value at its own moment in a fixed cycle."""
    moments = ranks * (5**0.5 / 2) % 1
    return ranks + field.values * (moments + days * field.turnover).astype(np.int64)


def _draw(field: GeneratedField, size: int, random: np.random.Generator) -> np.ndarray:
    """Ranks from 0, by inverting the distribution function of a bounded power law."""
    uniform, power, top = random.random(size), 1 - field.skew, field.values + 1
    ranks = top**uniform if power == 0 else (1 + uniform * (top**power - 1)) ** (1 / power)
    return np.minimum(ranks.astype(np.int64), field.values) - 1
