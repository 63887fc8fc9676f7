import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pml_torch.cli.inputs import from_set
from pml_torch.cli.main import main
from pml_torch.cli.matching import Claim, match
from pml_torch.data.sample import Sample


@pytest.mark.parametrize(
    "images, names, expected",
    [
        (["val/001.jpg"], ["train/001.jpg"], {}),
        (["001.jpg"], ["train/001.jpg"], {}),
        (["001.jpg"], ["train/001.jpg", "set/001.jpg"], {"001": "set/001.jpg"}),
        (["val/001.jpg"], ["001.png"], {"val/001": "001.png"}),
        (["val/001.jpg"], [".\\val\\001.jpg"], {"val/001": ".\\val\\001.jpg"}),
        (["caf\xe9.jpg"], ["cafe\u0301.jpg"], {"caf\xe9": "cafe\u0301.jpg"}),
        (["a/001.jpg", "b/001.jpg"], ["001.jpg"], {}),
        (["001.jpg", "b/001.jpg"], ["001.jpg"], {"001": "001.jpg"}),
        (["001.jpg"], ["001.png", "001.tif"], {}),
        (["001.jpg"], ["001.png", "001.jpg"], {"001": "001.jpg"}),
    ],
)
def test_names_match_only_where_they_are_unambiguous(images, names, expected):
    jobs = from_set([Sample(Path("/data/set", name), name, None) for name in images])
    matches = match([Claim("name", name) for name in names], jobs)
    assert {stem: claim.text for stem, claim in matches.claims.items()} == expected
    assert len(matches.unmatched + matches.ambiguous) == len(names) - len(expected)


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    """Scores records against a set of one image with one square."""
    monkeypatch.chdir(tmp_path)
    square = [[2, 2, 12, 2, 12, 12, 2, 12]]
    Path("val").mkdir()
    Image.fromarray(np.zeros((20, 20), np.uint8)).save("val/001.jpg")
    truth = {
        "images": [{"id": 7, "file_name": "val/001.jpg", "height": 20, "width": 20}],
        "annotations": [{"id": 1, "image_id": 7, "category_id": 1, "segmentation": square}],
    }
    Path("set.json").write_text(json.dumps(truth))

    def evaluate(records, *options):
        Path("found.json").write_text(json.dumps([{"score": 1, "segmentation": square} | one for one in records]))
        return main(["evaluate", "found.json", "--coco", "set.json", *options])

    return evaluate


def test_records_that_match_nothing_are_counted_and_not_scored(evaluate, capsys):
    strays = [{"file_name": "train/001.jpg", "image_id": 7}] * 2
    assert evaluate(strays) == 1 and "2 record(s) match no image" in capsys.readouterr().err
    half = {"file_name": "001.jpg", "score": 0.1, "segmentation": [[2, 2, 7, 2, 7, 12, 2, 12]]}
    assert evaluate([*strays, half]) == 0 and "2 record(s) match no image" in capsys.readouterr().out
    assert json.loads(Path("evaluation/recall.json").read_text())["void ignored"]["ABO@1000"] == 0.5


def test_scores_replace_only_unedited_scores(evaluate, capsys):
    assert evaluate([{"image_id": "7"}]) == 0 and evaluate([{"image_id": 7.0}]) == 0
    Path("evaluation/recall.json").write_text("mine")
    assert evaluate([{"image_id": 7}]) == 1 and "edited" in capsys.readouterr().err
    assert Path("evaluation/recall.json").read_text() == "mine"
    assert evaluate([{"image_id": 7}], "--overwrite") == 0
    assert json.loads(Path("evaluation/recall.json").read_text())["void ignored"]["ABO@1"] == 1


@pytest.mark.parametrize("results", ["out", "out/proposals.json"])
def test_one_splits_results_are_not_scored_against_anothers_namesakes(results, photo, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for split, picture in (("train", photo), ("val", photo[::-1])):
        for kind, content in (("images", picture), ("labels", picture[..., 0] > 128)):
            Path("set", split, kind).mkdir(parents=True)
            Image.fromarray(content).save(f"set/{split}/{kind}/001.png")
    formats = ["--format", "npz", "--format", "coco", "--top-k", "5"]
    assert main(["propose", "set/train/images", "--out", "out", "--model", "fast", *formats]) == 0
    assert main(["evaluate", results, "--folder", "set"]) == 1 and "--split" in capsys.readouterr().err
    assert main(["evaluate", results, "--folder", "set", "--split", "train"]) == 0
