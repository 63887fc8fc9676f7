import os

import pytest

from pml_torch import InputError
from pml_torch.runtime import cluster
from pml_torch.runtime.cluster import Place

TORCHRUN = "RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 LOCAL_WORLD_SIZE=4 "
SLURM = "SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_LOCALID=0 "
STEP = SLURM + "SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=1 SLURM_LOCALID=1 "


def place(variables, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", dict(pair.split("=") for pair in variables.split()))
        patch.setattr(cluster, "_usable_cores", lambda: 16)
        return cluster.place()


@pytest.mark.parametrize(
    "variables, expected",
    [
        ("", Place()),
        (TORCHRUN + "OMP_NUM_THREADS=1", Place(5, 8, 1, 4)),
        (TORCHRUN + "OMP_NUM_THREADS=3", Place(5, 8, 1, None)),
        (STEP + TORCHRUN, Place(5, 8, 1, 4)),
        (SLURM, Place()),  # a batch script
        (SLURM + "SLURM_STEP_ID=4294967290 SLURM_STEP_NUM_TASKS=1", Place()),  # salloc's shell
        (STEP + "SLURM_PTY_PORT=4000", Place()),
        (STEP, Place(1, 2, 1, 8)),
        (STEP + "SLURM_CPUS_PER_TASK=3", Place(1, 2, 1, 3)),
    ],
)
def test_a_process_finds_its_place(variables, expected, monkeypatch):
    assert place(variables, monkeypatch) == expected


@pytest.mark.parametrize("variables", ["RANK=2 WORLD_SIZE=2", "RANK=first WORLD_SIZE=2"])
def test_an_impossible_place_is_refused(variables, monkeypatch):
    with pytest.raises(InputError, match="environment"):
        place(variables, monkeypatch)
