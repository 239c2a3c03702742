"""Threads that each take whole pieces of work.

Splitting every small operation across cores, as PyTorch does, leaves all but one idle between the
matrix products, and moves activations from cache to cache. Giving each core its own rows does neither.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

import torch

from effselect.system import torch_function

T = TypeVar("T")
R = TypeVar("R")

# Beyond this, threads mostly wait for the interpreter lock; further cores go to each thread's products.
MAX_WORKERS = 8


@dataclass(frozen=True)
class Workers:
    count: int = 1
    pool: ThreadPoolExecutor | None = None

    def map(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Results in order, with few of them held at once. Autocast and grad modes are per thread."""
        if self.pool is None:
            yield from map(work, items)
            return
        waiting = iter(items)
        running = [self.pool.submit(work, item) for item in islice(waiting, 2 * self.count)]
        while running:
            yield running.pop(0).result()
            running += [self.pool.submit(work, item) for item in islice(waiting, 1)]

    def run(self, work: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """All results. A lone item is not worth handing to a thread."""
        return list(self.map(work, items) if len(items) > 1 else map(work, items))


@contextmanager
def cpu_workers() -> Iterator[Workers]:
    """Workers that share PyTorch's threads among them. The host's other threads keep their thread counts."""
    threads = torch.get_num_threads()
    count = min(threads, MAX_WORKERS)
    if count == 1 or not torch_function("omp_set_num_threads"):
        yield Workers()
        return
    share = threads // count
    before = _limit_this_thread(share, share)
    try:
        with ThreadPoolExecutor(count, initializer=_limit_this_thread, initargs=(share, share)) as pool:
            yield Workers(count, pool)
    finally:
        _limit_this_thread(*before)


def _limit_this_thread(openmp_threads: int, mkl_threads: int) -> tuple[int, int]:
    """Set the calling thread's two counts, and return what they were.

    `torch.set_num_threads` makes the same two calls, but also stores the count for every thread that starts later.
    """
    before = torch.get_num_threads()  # a thread's first call applies that stored count, which would undo ours
    torch_function("omp_set_num_threads")(openmp_threads)
    set_mkl_threads = torch_function("MKL_Set_Num_Threads_Local")
    return before, set_mkl_threads(mkl_threads) if set_mkl_threads else 0
