"""How large a table may be."""

import re
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, Self

from effselect.dataset import Layout
from effselect.errors import InputError, require

BYTES_PER_WEIGHT = 4
BYTE_UNITS = {"b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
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
        """How many rows it pays for, besides each vocabulary's OOV row."""
        candidates, vocabularies = sum(layout.values), len(layout.values)
        if self.unit == "share":
            return int(self.amount * candidates)
        if self.unit == "values":
            return min(int(self.amount), candidates)
        row_bytes = columns * BYTES_PER_WEIGHT
        rows = self.amount // row_bytes - vocabularies
        require(
            rows >= 0,
            f"--keep {self.text} does not hold even the {vocabularies} OOV rows. "
            f"Give at least {vocabularies * row_bytes}B, or lower --dim.",
        )
        return min(rows, candidates)
