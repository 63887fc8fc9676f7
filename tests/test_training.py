import shutil
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from conftest import ROOT, script
from PIL import Image
from scipy.io import savemat
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import pml_torch
from pml_torch.cli.main import main
from pml_torch.learning.stages.regions import RegionStage


def settings(folder, out):
    small = (
        "data=shapes model=fast data.train_images=8 data.val_images=2 edges.steps=20 regions.steps=100 ranker.steps=20"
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


def test_a_run_interrupted_inside_a_stage_resumes_to_the_same_model(folder, monkeypatch):
    step = RegionStage.training_step

    def failing_step(stage, batch):
        if stage.global_step == 55:  # five steps past a checkpoint
            raise OSError("power cut")
        return step(stage, batch)

    with monkeypatch.context() as patch:
        patch.setattr(RegionStage, "training_step", failing_step)
        assert main(["train", *settings(folder, "resumed")]) == 1
    assert main(["train", f"resume={folder / 'resumed'}"]) == 0
    torch.testing.assert_close(state(folder / "resumed"), state(folder / "one"), rtol=0, atol=0)


def assert_same_model(folder, run):
    torch.testing.assert_close(state(folder / run), state(folder / "one"), rtol=1e-4, atol=1e-6)


def with_its_own_cache(folder, out):
    return [ROOT / "train.py", *settings(folder, out), f"cache={folder}/cache-{out}"]


@pytest.mark.parametrize("count", [2, 4])
def test_more_processes_learn_the_same_model(folder, count):
    result = script(*with_its_own_cache(folder, f"on{count}"), f"trainer.devices={count}")
    assert f"{count} CPU process" in result.stdout and result.returncode == 0, result.stderr
    assert_same_model(folder, f"on{count}")


def test_two_nodes_on_loopback(folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def node(rank):
        torchrun = (
            f"-m torch.distributed.run --nnodes 2 --node-rank {rank} --master-addr 127.0.0.1 --master-port {port}"
        )
        return script(*torchrun.split(), *with_its_own_cache(folder, "nodes"), "trainer.num_nodes=2")

    with ThreadPoolExecutor(2) as pool:
        for result in pool.map(node, (0, 1)):
            assert result.returncode == 0, result.stderr
    assert_same_model(folder, "nodes")


def test_four_processes_finish_on_three_images(folder):
    few = ["data.train_images=3", "edges.steps=4", "regions.steps=4", "ranker.steps=4", "trainer.devices=4"]
    result = script(ROOT / "train.py", *settings(folder, "few"), *few)
    assert result.returncode == 0 and (folder / "few/model.pt").is_file(), result.stderr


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


@pytest.mark.parametrize("text, message", [("", "lacks the setting"), ("seed: 0\n\tout: x", "line 2")])
def test_a_damaged_config_is_named(text, message, tmp_path, capsys):
    (tmp_path / "config.yaml").write_text(text)
    assert main(["train", f"resume={tmp_path}"]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    "file, overrides, start",
    [
        ("result.json", "data=folder model=fast", "fast"),
        ("result.json", "data=coco", "default"),
        ("result.json", "data=coco recipe=full", "null"),
        ("annotations/instances_train2017.json", "data=coco", "null"),
    ],
)
def test_a_users_own_data_start_from_the_shipped_model(file, overrides, start, tmp_path, capsys):
    (tmp_path / "annotations").mkdir()
    (tmp_path / file).write_text("{}")
    assert main(["train", "--show", *overrides.split(), f"data.root={tmp_path}"]) == 0
    assert f"\ninit: {start}\n" in capsys.readouterr().out


def test_too_few_gpus_stop_the_run(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert main(["train", "trainer.devices=4"]) == 1
    assert "this machine has 2" in capsys.readouterr().err


def test_the_papers_method_trains(folder):
    quick = ["symmetry.steps=5", "ranker.steps=0", "vgg.images=4", "learner.steps=8", "learner.rounds=2"]
    data = [text for text in settings(folder, "paper") if text.startswith(("data", "cache", "out", "trainer"))]
    assert main(["train", "model=paper", *data, *quick, "edges.steps=0", "regions.steps=0", "held_out=0.4"]) == 0
    model = pml_torch.load(folder / "paper", "cpu", ranker="vgg-shared")
    assert (
        max(model.cue_weights["location"], model.cue_weights["colour_seed"]) > 0 and model.networks.vgg.svm.any(1).all()
    )


def test_partitions_train_a_hierarchy(folder):
    root = folder / "bsds"
    for split in ("train", "val"):
        shutil.copytree(folder / f"shapes (é)/{split}/images", root / "images" / split)
        (root / "groundTruth" / split).mkdir(parents=True)
        for path in (folder / f"shapes (é)/{split}/labels").iterdir():
            truth = np.array([[{"Segmentation": np.asarray(Image.open(path)) + 1}]])
            savemat(root / "groundTruth" / split / f"{path.stem}.mat", {"groundTruth": truth})
    small = ["model=fast", f"init={folder / 'one'}", "model.min_side=128", "representation.steps=20"]
    paths = [f"data.root={root}", f"cache={folder}/cache", f"out={folder}/hierarchy", "trainer.accelerator=cpu"]
    assert main(["train", "data=bsds", *small, *paths]) == 0
    assert pml_torch.load(folder / "hierarchy").networks.segmenter is not None
    assert EventAccumulator(str(folder / "hierarchy/tensorboard")).Reload().Scalars("val/F_op OIS")[-1].value > 0.3
