"""Which run is carried forward, and how."""

from dataclasses import dataclass

from effselect.errors import require
from effselect.options import Place, option


@dataclass(frozen=True, kw_only=True)
class RefreshOptions:
    HEADING = "Refresh"

    previous: Place | None = option(None, "RUN", "Carry this run forward over DATA, which holds only newer rows.")
    ageing: float = option(0.98, "SHARE", "With --previous, how much of the earlier evidence stays.")
    accept_shift: bool = option(False, "", "With --previous, publish rows that differ from the history of the run.")

    def __post_init__(self) -> None:
        require(0 < self.ageing <= 1, f"--ageing is {self.ageing}; give a share above 0, up to 1.")
