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
    """Workers that share PyTorch's threads among them. Its thread count is restored afterwards."""
    threads = torch.get_num_threads()
    count = min(threads, MAX_WORKERS)
    if count == 1:
        yield Workers()
        return
    torch.set_num_threads(threads // count)
    try:
        with ThreadPoolExecutor(count) as pool:
            yield Workers(count, pool)
    finally:
        torch.set_num_threads(threads)
