"""How interactions are searched for, and which are kept."""

from collections.abc import Sequence
from dataclasses import dataclass

from effselect.errors import look_up, require
from effselect.options import option

MAX_ORDER = 4
MAX_RANK = 1024
MAX_LISTED = 10_000
SEARCHES = ("progressive", "one-step")
OUTPUTS = ("linear", "mlp", "hybrid")


@dataclass(frozen=True, kw_only=True)
class InteractionOptions:
    HEADING = "Search"

    order: int = option(3, "N", f"The most fields in a combination, 2 to {MAX_ORDER}.")
    rank: int = option(4, "N", "The rank of the combinations' weights.")
    search: str = option("progressive", "NAME", "progressive or one-step.")
    search_epochs: int | None = option(None, "N", "Per order.", by_default="follows the number of rows")
    top: int | Sequence[int] = option(
        (), "K[,K]", "How many to keep of each order from 2.", by_default="chosen on validation"
    )
    keep_orders: Sequence[int] = option((), "N,N", "Keep only these orders; 1 is the linear term.", by_default="all")
    output: str = option("linear", "NAME", "The output layer: linear, mlp or hybrid.")

    @property
    def _tops(self) -> Sequence[int]:
        return [self.top] if isinstance(self.top, int) else self.top

    def __post_init__(self) -> None:
        require(2 <= self.order <= MAX_ORDER, f"--order is {self.order}; give 2 to {MAX_ORDER}.")
        require(1 <= self.rank <= MAX_RANK, f"--rank is {self.rank}; give 1 to {MAX_RANK}.")
        look_up(dict.fromkeys(SEARCHES), self.search, "--search")
        look_up(dict.fromkeys(OUTPUTS), self.output, "--output")
        epochs = self.search_epochs
        require(epochs is None or epochs >= 1, f"--search-epochs is {epochs}; give 1 or more.")
        require(
            len(self._tops) in (0, 1, self.order - 1) and all(0 <= count <= MAX_LISTED for count in self._tops),
            f"--top is {','.join(map(str, self._tops))}; give one number from 0 to {MAX_LISTED:,}, "
            f"or one for each order from 2 to {self.order}.",
        )
        require(
            all(1 <= order <= self.order for order in self.keep_orders),
            f"--keep-orders is {','.join(map(str, self.keep_orders))}; name orders from 1 to --order ({self.order}).",
        )
        require(
            any(self.count(order) != 0 for order in range(1, self.order + 1)),
            "--top and --keep-orders leave the model nothing. Add 1 to --keep-orders, or raise --top.",
        )

    def count(self, order: int) -> int | None:
        """How many of an order to keep, where that is fixed."""
        if self.keep_orders and order not in self.keep_orders:
            return 0
        return self._tops[min(order - 2, len(self._tops) - 1)] if self._tops and order > 1 else None
