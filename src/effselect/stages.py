"""Results that an interrupted job finds again. The first rank keeps them, so machines need no common disk."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from effselect import ranks
from effselect.files import load_tensors, save_tensors

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Stage:
    path: Path | None
    """With None, nothing is kept."""

    def load(self) -> tuple[dict[str, "Tensor"], str] | None:
        path = self.path
        return ranks.on_first(lambda: load_tensors(path) if path.exists() else None) if path else None

    def save(self, tensors: dict[str, "Tensor"], note: str = "") -> None:
        def write(path: Path) -> None:
            path.parent.mkdir(parents=True, exist_ok=True)
            save_tensors(path, tensors, note)

        if path := self.path:
            ranks.on_first(lambda: write(path))

    def remove(self) -> None:
        if self.path and ranks.is_first():
            self.path.unlink(missing_ok=True)
