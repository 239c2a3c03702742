"""Where a model runs, and in what precision."""

import os
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Self

import torch

from effselect import ranks
from effselect.errors import InputError, look_up, require
from effselect.training.workers import Workers, cpu_workers

# A processor is fastest when a micro-batch's activations stay in its caches.
CPU_MICRO_BATCH_ROWS = {"bf16": 2560, "fp32": 1280}
GPU_MICRO_BATCH_ROWS = 65_536


@dataclass(frozen=True)
class Device:
    place: torch.device
    bf16: bool
    """Whether matrix products run in bf16. Weights, logits and losses never do."""

    @classmethod
    def choose(cls, name: str = "auto", precision: str = "auto") -> Self:
        """By default CUDA where there is one, and bf16 where the hardware has it: emulated, it is slower."""
        place = ranks.agreed_device(lambda: _find(name))
        return cls(place, look_up({"auto": _has_bf16(place), "bf16": True, "fp32": False}, precision, "precision"))

    @property
    def precision(self) -> str:
        return "bf16" if self.bf16 else "fp32"

    @property
    def micro_batch_rows(self) -> int:
        """The most rows to send through a model at once."""
        return CPU_MICRO_BATCH_ROWS[self.precision] if self.place.type == "cpu" else GPU_MICRO_BATCH_ROWS

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.place.type, torch.bfloat16, enabled=self.bf16)

    def workers(self) -> AbstractContextManager[Workers]:
        return cpu_workers() if self.place.type == "cpu" else nullcontext(Workers())

    def wait(self) -> None:
        """Return once queued work is done, so that it can be timed."""
        if self.place.type == "cuda":
            torch.cuda.synchronize(self.place)


def _find(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    unknown = f"--device is {name!r}; give auto, cpu, cuda or cuda:N."
    try:
        place = torch.device(name)
    except RuntimeError:
        raise InputError(unknown) from None
    require(place.type in ("cpu", "cuda"), unknown)
    if place.type == "cuda":
        gpus = torch.cuda.device_count()
        require(
            (place.index or 0) < gpus,
            f"--device is {name!r}, but PyTorch sees {gpus} GPUs. Use --device cpu.",
        )
        local_ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if ranks.count() > 1 else 1
        require(
            local_ranks <= (gpus if place.index is None else 1),
            f"{local_ranks} ranks on this machine would share a GPU. Start one per GPU with --device cuda, "
            "or give --device cpu.",
        )
        if ranks.count() > 1:
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % gpus if place.index is None else place.index)
    return place


def _has_bf16(place: torch.device) -> bool:
    if place.type == "cuda":
        return torch.cuda.get_device_capability(place) >= (8, 0)
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))
