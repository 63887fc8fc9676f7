"""This process's place among those that torchrun or SLURM started together."""

import os
from dataclasses import dataclass

from pml_torch.errors import InputError

SLURM_ORDINARY_STEPS = range(0xFFFFFFF0)  # the batch script and salloc's shell have step ids outside it


@dataclass(frozen=True)
class Place:
    rank: int = 0
    processes: int = 1
    local_rank: int = 0  # among the processes on this machine
    cores: int | None = None  # its share of this machine's; None where torch's own default is right

    def __post_init__(self) -> None:
        if not 0 <= self.rank < self.processes:
            raise InputError(f"the environment gives this process the rank {self.rank} among {self.processes}")


def place() -> Place:
    """torchrun comes first, since it may itself run in a SLURM step."""
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        neighbours = _number("LOCAL_WORLD_SIZE", default=1)
        # torchrun sets OMP_NUM_THREADS to 1 unless the user has set it.
        shared = neighbours > 1 and os.environ.get("OMP_NUM_THREADS", "1") == "1"
        cores = max(1, _usable_cores() // neighbours) if shared else None
        return Place(_number("RANK"), _number("WORLD_SIZE"), _number("LOCAL_RANK"), cores)
    if in_slurm_step():
        tasks = _number("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS", default=1)
        neighbours = max(1, -(-tasks // _number("SLURM_STEP_NUM_NODES", default=1)))
        share = _number("SLURM_CPUS_ON_NODE", default=_usable_cores()) // neighbours
        cores = max(1, min(_number("SLURM_CPUS_PER_TASK", default=share), _usable_cores()))
        chosen = "OMP_NUM_THREADS" in os.environ
        return Place(_number("SLURM_PROCID"), tasks, _number("SLURM_LOCALID"), None if chosen else cores)
    return Place()


def in_slurm_step() -> bool:
    """Whether `srun` started this command once a task. A batch script or a terminal has a rank too, but runs once."""
    step = _number("SLURM_STEP_ID", "SLURM_STEPID", default=0 if "SLURM_STEP_NUM_TASKS" in os.environ else -1)
    return step in SLURM_ORDINARY_STEPS and "SLURM_PTY_PORT" not in os.environ


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _number(*names: str, default: int = 0) -> int:
    """The first of these environment variables that is set."""
    for name in filter(os.environ.get, names):
        try:
            return int(os.environ[name])
        except ValueError:
            raise InputError(f"the environment variable {name} is {os.environ[name]!r}, not a whole number") from None
    return default
