"""Which processes and devices a run gets under SLURM and torchrun, whose variables are simulated."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from conftest import script

from pml_torch import InputError
from pml_torch.learning.launch import Plan
from pml_torch.learning.settings import TrainerSettings

BATCH = "SLURM_JOB_ID=41234 SLURM_PROCID=0 SLURM_LOCALID=0"
STEP = "SLURM_JOB_ID=41234 SLURM_STEP_ID=0 SLURM_NNODES=1"
THIRD_OF_FOUR = f"{STEP} SLURM_NTASKS=4 SLURM_PROCID=2 SLURM_LOCALID=2"
TWO_MACHINES = f"{STEP} SLURM_NNODES=2 SLURM_NODELIST=gpu[07-08]"


@pytest.fixture
def plan(monkeypatch):
    def make(variables, gpus, devices=1, num_nodes=1):
        monkeypatch.setattr(os, "environ", dict(text.split("=") for text in variables.split()))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        return Plan.of(TrainerSettings(accelerator="auto", devices=devices, num_nodes=num_nodes, loaders=0))

    return make


@pytest.mark.parametrize(
    "variables, gpus, devices, indices, first_rank, size",
    [
        ("", 4, 4, [0, 1, 2, 3], 0, 4),
        ("", 0, 2, [None, None], 0, 2),
        (f"{BATCH} SLURM_NTASKS=4", 4, 1, [0], 0, 1),
        (f"{BATCH} SLURM_NTASKS=4", 4, 4, [0, 1, 2, 3], 0, 4),
        (f"{STEP} SLURM_NTASKS=1", 4, 4, [0, 1, 2, 3], 0, 4),
        (THIRD_OF_FOUR, 4, 1, [2], 2, 4),
        (THIRD_OF_FOUR, 4, 4, [2], 2, 4),
        (THIRD_OF_FOUR, 0, 1, [None], 2, 4),
        (f"{THIRD_OF_FOUR} SLURM_GPUS_PER_TASK=1", 1, 1, [0], 2, 4),
        (f"{THIRD_OF_FOUR} SLURM_GPUS_PER_TASK=1", 1, 4, [0], 2, 4),
        (f"{TWO_MACHINES} SLURM_NTASKS=2 SLURM_PROCID=1 SLURM_LOCALID=0", 4, 4, [0, 1, 2, 3], 4, 8),
        (f"{TWO_MACHINES} SLURM_NTASKS=8 SLURM_PROCID=5 SLURM_LOCALID=1", 4, 4, [1], 5, 8),
        (f"{STEP} SLURM_NTASKS=1 RANK=3 WORLD_SIZE=4 LOCAL_RANK=1 LOCAL_WORLD_SIZE=2 MASTER_ADDR=a", 2, 1, [1], 3, 4),
    ],
)
def test_every_process_has_a_rank_and_a_gpu_of_its_own(plan, variables, gpus, devices, indices, first_rank, size):
    made = plan(variables, gpus, devices)
    assert ([device.index for device in made.devices], made.first_rank, made.size) == (indices, first_rank, size)


@pytest.mark.parametrize(
    "variables, gpus, trainer, message",
    [
        ("", 2, {"devices": 4}, "this machine has 2"),
        (f"{THIRD_OF_FOUR} SLURM_PROCID=0 SLURM_LOCALID=0", 1, {}, "4 process.* this machine has 1"),
        (THIRD_OF_FOUR, 4, {"devices": 2}, "4 tasks were started"),
        (f"{BATCH} SLURM_NTASKS=2 SLURM_NNODES=2", 4, {"num_nodes": 2}, "srun or torchrun"),
        (f"{STEP} SLURM_NTASKS=2 SLURM_NNODES=2", 1, {}, "MASTER_ADDR"),
    ],
)
def test_a_job_that_cannot_work_is_refused(plan, variables, gpus, trainer, message):
    with pytest.raises(InputError, match=message):
        plan(variables, gpus, **trainer)


def test_tasks_meet_on_the_first_machine(plan):
    assert plan(f"{TWO_MACHINES} SLURM_NTASKS=2 SLURM_PROCID=1", 1).meeting == ("gpu07", "16234")


TASK = """
import os, pathlib, sys
from pml_torch import InputError
from pml_torch.learning.launch import Plan, launch
from pml_torch.learning.settings import TrainerSettings

def work(team):
    team.print(team.map(lambda item: (item, team.rank), "abc", ""))
    team.require_shared("out", pathlib.Path(sys.argv[1], "new"))
    os.chdir(pathlib.Path(sys.argv[1], str(team.rank)))
    try:
        team.require_shared("cache", pathlib.Path("/proc/self/cwd"))  # one path, and a folder a process
    except InputError as error:
        print(error)

launch(Plan.of(TrainerSettings(accelerator="cpu", devices=1, num_nodes=2, loaders=0)), work)
"""


def test_two_torchrun_machines_divide_the_work_and_notice_a_disk_that_is_not_shared(tmp_path):
    (tmp_path / "task.py").write_text(TASK)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def machine(rank):
        (tmp_path / str(rank)).mkdir()
        torchrun = (
            f"-m torch.distributed.run --nnodes 2 --node-rank {rank} --master-addr 127.0.0.1 --master-port {port}"
        )
        return script(*torchrun.split(), tmp_path / "task.py", tmp_path)

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(machine, (0, 1)))
    for result in results:
        assert result.returncode == 0 and "give cache= a folder on a disk that all" in result.stdout, result.stderr
    assert results[0].stdout.startswith("[('a', 0), ('b', 1), ('c', 0)]")
    assert not list(tmp_path.rglob(".pml-torch-*"))
