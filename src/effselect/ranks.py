"""The processes that share one job under torchrun. Outside `joined`, there is one, and nothing is exchanged.

Every rank runs the same code on its own rows, and calls these functions in the same order.
"""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from effselect.errors import EffselectError, InputError, RankError, require
from effselect.system import schedule_as_batch

if TYPE_CHECKING:
    import numpy as np
    import torch
    from torch import Tensor
    from torch._C._distributed_c10d import Store
    from torch.distributed import ProcessGroup

T = TypeVar("T")

# A killed rank is noticed at once. This is how long one may work alone, as on a large compressed file.
PATIENCE = timedelta(hours=6)
# Short beside the seconds that a rank takes to start.
POLL_SECONDS = 0.02

_own, _count = 0, 1
_is_device_agreed = False
_nccl_group: "ProcessGroup | None" = None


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
    global _own, _count, _is_device_agreed, _nccl_group
    if not is_launched():
        yield
        return
    # With every core in use, gloo's threads otherwise interrupt the training's, and a step takes a fifth longer.
    schedule_as_batch()
    with _exchanging() as distributed:
        store, rank, size = next(distributed.rendezvous("env://", timeout=PATIENCE))
        store = distributed.PrefixStore("effselect", store)
        store = distributed.PrefixStore(_agree_on_attempt(store, rank, size), store)
        distributed.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=PATIENCE)
    _own, _count = rank, size
    try:
        with suppress(NothingLeftError):
            yield
    except BaseException:
        # An orderly shutdown would wait for NCCL's queued exchanges, which a failed rank never joins.
        if _nccl_group is not None:
            _nccl_group.abort()
        raise
    finally:
        _own, _count, _is_device_agreed, _nccl_group = 0, 1, False, None
        distributed.destroy_process_group()


def _agree_on_attempt(store: "Store", rank: int, size: int) -> str:
    """A name that all running ranks share, and that no earlier attempt has used.

    torchrun keeps its store when it restarts the ranks, with the dead ranks' addresses in it. Its count of restarts
    cannot tell attempts apart, since each machine counts only its own failures. So each rank numbers its own starts,
    and the first rank answers every rank's latest number until all have confirmed.
    """
    start = store.add(f"starts/{rank}", 1)
    if rank > 0:
        attempt = store.get(f"answer/{rank}/{start}").decode()
        store.set(f"{attempt}/confirmed/{rank}", "yes")
        return attempt
    attempt, deadline = f"attempt {start}", time.monotonic() + PATIENCE.total_seconds()
    while absent := [other for other in range(1, size) if not store.check([f"{attempt}/confirmed/{other}"])]:
        if time.monotonic() > deadline:
            raise RuntimeError(f"ranks {absent} did not start")
        for other in absent:
            store.set(f"answer/{other}/{store.add(f'starts/{other}', 0)}", attempt)
        time.sleep(POLL_SECONDS)
    return attempt


def agreed_device(find: Callable[[], "torch.device"]) -> "torch.device":
    """This rank's device. A job's first choice is an exchange, which refuses GPUs beside CPUs on every rank."""
    global _is_device_agreed
    if _count == 1 or _is_device_agreed:
        return find()
    device = on_each(find)
    kinds = gathered(device.type)
    if len(set(kinds)) > 1:
        raise InputError(
            f"Rank {kinds.index('cuda')} would train on a GPU and rank {kinds.index('cpu')} on the CPU. "
            "Give every rank a GPU, or give all of them --device cpu."
        )
    _is_device_agreed = True
    return device


def _group_for(tensor: "Tensor") -> "ProcessGroup | None":
    """None, which is gloo, for the host's tensors. NCCL starts when a GPU's tensor is first exchanged."""
    global _nccl_group
    if tensor.is_cpu:
        return None
    if _nccl_group is None:
        from torch import distributed

        gathered(None)  # gloo notices a rank that has failed by now, for which NCCL would wait
        _nccl_group = distributed.new_group(backend="nccl", timeout=PATIENCE)
    return _nccl_group


def summed(array: "np.ndarray") -> "np.ndarray":
    """The sum of every rank's array: an all-reduce."""
    if _count == 1:
        return array
    import torch

    return add_up(torch.from_numpy(array.copy(order="C"))).numpy()


def add_up(tensor: "Tensor") -> "Tensor":
    """The same for a tensor, in place."""
    with _exchanging() as distributed:
        distributed.all_reduce(tensor, group=_group_for(tensor))
    return tensor


def stacked(tensor: "Tensor") -> list["Tensor"]:
    """Every rank's tensor. They have one shape."""
    parts = list(tensor.new_empty(_count, *tensor.shape))
    with _exchanging() as distributed:
        distributed.all_gather(parts, tensor, group=_group_for(tensor))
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
        distributed.broadcast(tensor, 0, group=_group_for(tensor))


def require_same(facts: Mapping[str, Any]) -> None:
    first, *others = gathered(facts)
    for rank, of_rank in enumerate(others, 1):
        differing = [name for name in {**first, **of_rank} if first.get(name) != of_rank.get(name)]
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
