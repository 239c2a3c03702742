"""How ranks meet and part: restarts by a real torchrun on loopback, and the choice between gloo and NCCL."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from unittest import mock

import pytest
import torch
from planted import clicks
from torch import distributed

import effselect
from effselect import ranks
from effselect.training.device import Device

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the loopback interface is named as on Linux")

ENVIRONMENT = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
# After the restart one rank is late, so that the other would find a dead rank's address in torchrun's store.
KILLED_ONCE = """
import os, signal, time
from pathlib import Path
from effselect import cli
from effselect.training.state import TrainingState

save, killed, rank = TrainingState.save, Path("killed"), os.environ["RANK"]
def dying(state, *where):
    if state.epoch == 2 and rank == "1" and not killed.exists():
        killed.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    save(state, *where)

TrainingState.save = dying
if killed.exists() and rank == "1":
    time.sleep(1)
cli.main()
"""
# Rank 0 lives until its agent stops it, which torchrun does not count as a restart.
UNEQUAL_RESTART_COUNTS = """
import os, time
from pathlib import Path
from effselect import ranks

is_restart = Path("failed").exists()
time.sleep(1 if is_restart and os.environ["RANK"] == "1" else 0)
with ranks.joined():
    counts = ranks.gathered(os.environ["TORCHELASTIC_RESTART_COUNT"])
    if is_restart:
        print("restart counts", sorted(counts))
    elif ranks.is_first():
        time.sleep(60)
    else:
        Path("failed").touch()
        os._exit(1)
"""
GPU_ON_RANK_1 = """
import os, torch
from effselect import cli

torch.cuda.is_available = lambda: os.environ["RANK"] == "1"
torch.cuda.device_count = lambda: int(os.environ["RANK"])
torch.cuda.set_device = lambda index: None
cli.main()
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def run_together(folder, commands):
    """The status and the output of each `(arguments, variables)`."""
    with ExitStack() as stack:
        processes = []
        for number, (arguments, variables) in enumerate(commands):
            log = stack.enter_context((folder / f"{number}.log").open("w"))
            environment = os.environ | ENVIRONMENT | variables
            command = [sys.executable, *arguments]
            processes.append(subprocess.Popen(command, env=environment, cwd=folder, stdout=log, stderr=log))
            stack.callback(processes[-1].terminate)
        statuses = [process.wait(timeout=150) for process in processes]
    return statuses, [(folder / f"{number}.log").read_text() for number in range(len(commands))]


def torchrun(folder, machines, program, *arguments):
    """Two ranks in all."""
    (folder / "program.py").write_text(program)
    launcher = [
        *("-m", "torch.distributed.run", f"--nnodes={machines}", f"--nproc-per-node={2 // machines}"),
        *("--max-restarts=1", "--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{free_port()}"),
        "--local-addr=127.0.0.1",
    ]
    return run_together(folder, [([*launcher, "program.py", *arguments], {})] * machines)


@pytest.fixture
def select(tmp_path):
    clicks(2000).write_csv(tmp_path / "clicks.csv")
    options = ["--label=click", "--hidden=16", "--epochs=3", "--keep=30%", "--method=frequency"]
    return ["select", "clicks.csv", *options, "--out=run"]


def test_a_restart_by_torchrun_resumes(select, tmp_path):
    statuses, (output,) = torchrun(tmp_path, 1, KILLED_ONCE, *select)
    assert statuses == [0], output
    assert "Going on from the interrupted run" in output
    assert effselect.load(tmp_path / "run").record["ranks"] == 2


def test_machines_that_count_restarts_differently_meet_again(tmp_path):
    statuses, outputs = torchrun(tmp_path, 2, UNEQUAL_RESTART_COUNTS)
    assert statuses == [0, 0], outputs
    assert all("restart counts ['0', '1']" in output for output in outputs)


def test_a_gpu_rank_beside_a_cpu_rank_is_refused(select, tmp_path):
    job = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    commands = [(["-c", GPU_ON_RANK_1, *select], job | {"RANK": rank}) for rank in "01"]
    statuses, outputs = run_together(tmp_path, commands)
    assert statuses == [2, 2], outputs
    assert all("Rank 1 would train on a GPU and rank 0 on the CPU" in output for output in outputs)


@pytest.fixture
def calls(monkeypatch):
    """This process as rank 1 of 2, on a machine with two GPUs. It records what is asked of torch.distributed."""
    calls = mock.Mock()
    calls.rendezvous.return_value = iter([(None, 1, 2)])
    for name in (
        *("rendezvous", "PrefixStore", "init_process_group", "new_group", "destroy_process_group"),
        *("all_reduce", "all_gather_object"),
    ):
        monkeypatch.setattr(distributed, name, getattr(calls, name))
    for name, value in {"WORLD_SIZE": "2", "RANK": "1", "LOCAL_RANK": "1", "MASTER_ADDR": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(ranks, "schedule_as_batch", lambda: None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 0))
    monkeypatch.setattr(torch.cuda, "set_device", calls.set_device)
    return calls


def test_ranks_on_the_cpu_leave_the_gpus_and_nccl_alone(calls):
    with ranks.joined():
        ranks.add_up(torch.ones(1, device=Device.choose("cpu").place))
    assert calls.init_process_group.call_args.args == ("gloo",)
    assert calls.all_reduce.call_args.kwargs == {"group": None}
    calls.new_group.assert_not_called()
    calls.set_device.assert_not_called()


@pytest.mark.parametrize("fails", [False, True])
def test_nccl_carries_a_gpus_tensors_and_is_aborted_on_an_error(calls, fails):
    with pytest.raises(MemoryError) if fails else ExitStack(), ranks.joined():
        Device.choose("auto")
        for _ in range(2):
            ranks.add_up(torch.ones(1, device="meta"))
        if fails:
            raise MemoryError
    calls.set_device.assert_called_once_with(1)
    calls.new_group.assert_called_once_with(backend="nccl", timeout=ranks.PATIENCE)
    assert calls.all_reduce.call_args.kwargs == {"group": calls.new_group.return_value}
    last_calls = [name for name, *_ in calls.mock_calls[-2:]]
    assert last_calls == ["new_group().abort" if fails else "all_reduce", "destroy_process_group"]
