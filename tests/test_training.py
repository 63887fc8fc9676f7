import os

import pytest
import torch
from conftest import ROOT, script
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import pml_torch
from pml_torch.cli.main import main
from pml_torch.learning.regions import RegionStage


def settings(folder, out):
    small = (
        "data=shapes model=fast data.train_images=8 data.val_images=2 edges.steps=20 regions.steps=20 ranker.steps=20"
    )
    paths = [f"data.root={folder}/shapes (é)", f"cache={folder}/cache", f"out={folder / out}"]
    return [*small.split(), "learner.rounds=2", "trainer.accelerator=cpu", *paths]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    assert main(["train", *settings(folder, "one")]) == 0
    return folder


def state(run):
    return torch.load(run / "model.pt", weights_only=True)["state"]


def test_a_run_learns_and_logs(folder):
    events = EventAccumulator(str(folder / "one/tensorboard")).Reload()
    assert events.Scalars("val/ABO@100")[-1].value > 0.5
    first, second = (event.value for event in events.Scalars("pml/objective"))
    assert second <= first and events.Histograms("pml/lambda") and events.Tags()["images"]
    weights = pml_torch.load(folder / "one/model.pt").cue_weights
    assert weights == pml_torch.load(folder / "one/checkpoints/ranker.ckpt").cue_weights
    assert events.Scalars("weights/same_object")[-1].value == pytest.approx(weights["same_object"])


def test_a_new_run_never_overwrites_an_old_one(folder, capsys):
    assert main(["train", *settings(folder, "one")]) == 1
    assert "already holds a run" in capsys.readouterr().err


def test_an_interrupted_run_resumes_to_the_same_model(folder, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(RegionStage, "loss")
        with pytest.raises(NotImplementedError):
            main(["train", *settings(folder, "resumed")])
    assert main(["train", f"resume={folder / 'resumed'}"]) == 0
    torch.testing.assert_close(state(folder / "resumed"), state(folder / "one"), rtol=0, atol=0)


def test_two_processes_learn_the_same_cue_weights(folder):
    later = [f"init={folder / 'one'}", "edges.steps=0", "regions.steps=0", "trainer.devices=2"]
    result = script(ROOT / "train.py", *settings(folder, "two"), *later, env=os.environ | {"OMP_NUM_THREADS": "1"})
    assert "2 CPU process" in result.stdout and result.returncode == 0, result.stderr
    one, two = (state(folder / run)["energy.weights"] for run in ("one", "two"))
    assert (one - two).norm() <= 0.01 * one.norm()


@pytest.mark.parametrize(
    "override, message",
    [
        ("trainer.device=4", "trainer.device"),
        ("data=vocc", "shapes"),
        ("trainer.devices=four", "whole number"),
        ("data=folder", "root"),
    ],
)
def test_a_mistyped_override_is_named_in_one_line(override, message, capsys):
    assert main(["train", override]) == 1
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1


def test_too_few_gpus_stop_the_run(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert main(["train", "trainer.devices=4"]) == 1
    assert "this machine has 2" in capsys.readouterr().err


class Brightness(pml_torch.Cue):
    def pairwise(self, scene):
        p, q = scene.graph.edges.T
        return scene.graph.length * (-(scene.colour[p, 0] - scene.colour[q, 0]).abs() / 10).exp()


def test_the_papers_cues_train_beside_a_users_own(folder):
    cues = "model.cues=[colour,texture,closure,location,colour_seed,test_training.Brightness]"
    classic = [cues, "model.mixture_components=3", "model.cluster_overlap=0.95", "model.superpixel_level=0.1"]
    assert main(["train", *settings(folder, "custom"), *classic, "edges.steps=60"]) == 0
    with pytest.raises(pml_torch.InputError, match="Brightness"):
        pml_torch.load(folder / "custom")
    weights = pml_torch.load(folder / "custom", cues=[Brightness]).cue_weights
    assert weights["Brightness"] >= 0 and weights["location"] > 0 and weights["colour_seed"] > 0
