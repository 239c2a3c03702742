"""How large a table may be."""

import math
import re
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Literal, Self

from effselect.dataset import Layout
from effselect.dataset.row_map import BYTES_PER_WEIGHT
from effselect.errors import InputError, require
from effselect.lookup.codebooks import MAX_PREFIX_BITS

BYTE_UNITS = {"b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
# Above what any built lookup was measured to take: a solved map's size against its codes, and the file's fixed parts.
MAP_OVERHEAD, FILE_BYTES, VOCABULARY_BYTES = 1.035, 80, 8
_PATTERN = re.compile(r"(\d{1,18}\.?\d{0,24}|\.\d{1,24})(e-\d{1,2})?\s*(%|[a-z]*)")


@dataclass(frozen=True)
class Budget:
    text: str
    amount: Fraction
    unit: Literal["share", "values", "bytes"]

    @classmethod
    def parse(cls, keep: str | float) -> Self:
        """A share of the candidates (`10%`, `0.1`, `1.0`), a count (`5000`, `1`), or bytes (`20MB`)."""
        text = str(keep).strip()
        match = _PATTERN.fullmatch(text.lower())
        if not match or match[3] not in ("", "%", *BYTE_UNITS):
            raise InputError(
                f"--keep is {text!r}; give a share (10% or 0.1), a number of values (5000) or a size (20MB)."
            )
        number, suffix = match[1] + (match[2] or ""), match[3]
        if suffix in BYTE_UNITS:
            return cls(text, Fraction(number) * BYTE_UNITS[suffix], "bytes")
        if not suffix and number.isdigit():
            require(int(number) > 0, "--keep is 0; keep at least one value.")
            return cls(text, Fraction(number), "values")
        share = Fraction(number) / (100 if suffix else 1)
        require(
            0 < share <= 1,
            f"--keep is {text!r}, but a share lies above 0 and up to 100% (1.0). Write a count without a point.",
        )
        return cls(text, share, "share")

    def rows(self, layout: Layout, columns: int) -> int:
        """How many rows it pays for, besides each vocabulary's OOV row. Bytes are those of a bundle's lookup."""
        return self.values_among(sum(layout.values), partial(_most_lookup_bytes, len(layout.values), columns))

    def values_among(self, candidates: int, bytes_for: Callable[[int], int]) -> int:
        """How many of the candidates it pays for, where keeping n of them takes `bytes_for(n)`."""
        if self.unit != "bytes":
            return min(int(self.amount * candidates if self.unit == "share" else self.amount), candidates)
        if bytes_for(candidates) <= self.amount:  # which may need no map, and so cost less than nearly all
            return candidates
        least = bytes_for(0)
        require(
            least <= self.amount,
            f"--keep {self.text} does not hold the rows that always stay, such as OOV. Give at least {least}B.",
        )
        return bisect_right(range(candidates), int(self.amount), key=bytes_for) - 1


def _most_lookup_bytes(vocabularies: int, columns: int, rows: int) -> int:
    """However the rows fall to the vocabularies, so that a budget pays for as many rows on every day."""
    code_bits = rows * (MAX_PREFIX_BITS + max(rows - 1, 0).bit_length())
    table = (rows + vocabularies) * columns * BYTES_PER_WEIGHT
    return table + math.ceil(MAP_OVERHEAD * code_bits / 8) + FILE_BYTES + VOCABULARY_BYTES * vocabularies
