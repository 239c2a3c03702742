"""How small the tables should be, and in which form."""

import re
from dataclasses import dataclass

from effselect.errors import look_up, require
from effselect.options import Amount, option
from effselect.selection.options import DEFAULT_MAX_AUC_DROP, require_usable_drop


@dataclass(frozen=True, kw_only=True)
class CompressionOptions:
    HEADING = "Compression"

    size: Amount | None = option(
        None, "SIZE", "Bytes (20MB), or how many times smaller (50x).", by_default="search for it"
    )
    max_auc_drop: float | None = option(
        None, "D", "The AUC that may be lost.", by_default=f"{DEFAULT_MAX_AUC_DROP}, or no limit with --size"
    )
    form: str = option("codes", "NAME", "codes is the smallest; rows gives plain tables whose rows values share.")

    def __post_init__(self) -> None:
        look_up(dict.fromkeys(("codes", "rows")), self.form, "form")
        require_usable_drop(self.max_auc_drop)
        self.most_bytes(1)

    @property
    def tolerance(self) -> float | None:
        """The AUC that may be lost; None where any size that fits will do."""
        return DEFAULT_MAX_AUC_DROP if self.size is None and self.max_auc_drop is None else self.max_auc_drop

    def most_bytes(self, full_bytes: int) -> int | None:
        from effselect.selection.budget import BYTE_UNITS  # it loads NumPy, which --help does not wait for

        if self.size is None:
            return None
        match = re.fullmatch(r"(\d{1,18}\.?\d{0,18})\s*([a-z]+)", str(self.size).strip().lower())
        require(
            match is not None and match[2] in ("x", *BYTE_UNITS) and float(match[1]) >= (1 if match[2] == "x" else 0),
            f"--size is {self.size!r}; give bytes with a unit (20MB, 4000B), or how many times smaller (50x).",
        )
        assert match is not None
        return int(full_bytes / float(match[1]) if match[2] == "x" else float(match[1]) * BYTE_UNITS[match[2]])
