"""The processes that share one job under torchrun. Outside `joined`, there is one, and nothing is exchanged.

Every rank runs the same code on its own rows, and calls these functions in the same order.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from effselect.errors import EffselectError, RankError, require
from effselect.system import schedule_as_batch

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor

T = TypeVar("T")

# A killed rank is noticed at once. This is how long one may work alone, as on a large compressed file.
PATIENCE = timedelta(hours=6)

_own, _count = 0, 1


class NothingLeftError(Exception):
    """Ends `joined`'s block on all ranks but the first, which alone has the published run."""


def own() -> int:
    return _own


def count() -> int:
    return _count


def is_first() -> bool:
    return _own == 0


def is_launched() -> bool:
    """Whether torchrun has started this process as one of several."""
    return os.environ.get("WORLD_SIZE", "1") != "1" and {"RANK", "MASTER_ADDR"} <= os.environ.keys()


@contextmanager
def joined() -> Iterator[None]:
    """Share the jobs in this block with the other processes that torchrun started, if there are any."""
    global _own, _count
    if not is_launched():
        yield
        return
    import torch
    from torch import distributed

    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
    # With every core in use, gloo's small exchanges otherwise take three times as long.
    schedule_as_batch()
    with _exchanging():
        distributed.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo", timeout=PATIENCE)
    _own, _count = distributed.get_rank(), distributed.get_world_size()
    try:
        with suppress(NothingLeftError):
            yield
    finally:
        _own, _count = 0, 1
        distributed.destroy_process_group()


def summed(array: "np.ndarray") -> "np.ndarray":
    """The sum of every rank's array."""
    if _count == 1:
        return array
    import torch

    return add_up(torch.from_numpy(array.copy(order="C"))).numpy()


def add_up(tensor: "Tensor") -> "Tensor":
    """The same for a tensor, in place."""
    with _exchanging() as distributed:
        distributed.all_reduce(tensor)
    return tensor


def stacked(tensor: "Tensor") -> list["Tensor"]:
    """Every rank's tensor. They have one shape."""
    parts = list(tensor.new_empty(_count, *tensor.shape))
    with _exchanging() as distributed:
        distributed.all_gather(parts, tensor)
    return parts


def gathered(item: T) -> list[T]:
    """Every rank's item."""
    items = [item] * _count
    if _count > 1:
        with _exchanging() as distributed:
            distributed.all_gather_object(items, item)
    return items


def from_first(tensor: "Tensor") -> None:
    """Overwrite the tensor with the first rank's."""
    with _exchanging() as distributed:
        distributed.broadcast(tensor, 0)


def require_same(facts: Mapping[str, Any]) -> None:
    first, *others = gathered(facts)
    for rank, own in enumerate(others, 1):
        differing = [name for name in {**first, **own} if first.get(name) != own.get(name)]
        require(
            not differing,
            f"Rank {rank} differs from rank 0 in {', '.join(differing)}. "
            "Give every machine the same command, versions, input files and runs.",
        )


def traded(items: Sequence[T]) -> list[T]:
    """Send item r to rank r, and return what each rank has sent to this one."""
    received = list(items)
    for rank in range(_count if _count > 1 else 0):
        with _exchanging() as distributed:
            distributed.gather_object(items[rank], received if rank == _own else None, dst=rank)
    return received


def on_each(work: Callable[[], T]) -> T:
    """This rank's result. If any rank refuses its input or runs out of disk, all raise the first such error."""
    if _count == 1:
        return work()
    result, failure = _attempt(work)
    if failure := next(filter(None, gathered(failure)), None):
        raise failure
    return result


def on_first(work: Callable[[], T]) -> T:
    """The first rank does the work, and all get its result or its error."""
    if _count == 1:
        return work()
    outcome = [_attempt(work) if is_first() else (None, None)]
    with _exchanging() as distributed:
        distributed.broadcast_object_list(outcome)
    result, failure = outcome[0]
    if failure:
        raise failure
    return result  # type: ignore[return-value]


def _attempt(work: Callable[[], Any]) -> tuple[Any, Exception | None]:
    try:
        return work(), None
    except (EffselectError, OSError) as error:
        return None, error


@contextmanager
def _exchanging() -> Iterator[Any]:
    from torch import distributed

    try:
        yield distributed
    except RuntimeError as error:  # which is all that gloo raises for a closed connection
        if "out of memory" in str(error):
            raise
        cause = str(error).strip().partition("\n")[0][:300]
        raise RankError(
            f"Rank {os.environ['RANK']} lost contact with another rank, which was killed or has failed: see its "
            "output. Nothing was replaced; the same command goes on from the last finished stage or epoch. "
            f"The cause: {cause}"
        ) from error
