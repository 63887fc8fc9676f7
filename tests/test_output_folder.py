"""The folder's rule, with a command whose result is its image's text and an option."""

import argparse
import os
import shutil
from pathlib import Path

import pytest

from pml_torch import InputError
from pml_torch.cli import inputs, loop
from pml_torch.outputs.formats import Output
from pml_torch.outputs.receipts import Ledger
from pml_torch.runtime.files import Staging

FORMATS = {
    "text": [Output("{stem}.out", str.encode)],
    "other text": [Output("{stem}.out", str.encode)],
    "picture": [Output("{stem}.png", str.encode)],
    "all": [Output("all.txt", str.encode, lambda parts, file: file.write(b" ".join(sorted(parts))))],
}
OUT = Path("out")


def run(*paths, formats=("text", "all"), option="", overwrite=False, out=OUT, command="copy", meanwhile=lambda: None):
    def results(jobs):
        for job in jobs:
            text = job.path.read_text() if job.path.exists() else "bad"
            meanwhile()
            yield InputError("unreadable") if text == "bad" or option == f"not {text}" else text + option

    arguments = argparse.Namespace(
        command=command, inputs=list(map(Path, paths)), out=Path(out), overwrite=overwrite, option=option
    )
    chosen = {name: FORMATS[name] for name in formats}
    return loop.run(arguments, inputs.from_arguments(arguments, chosen), chosen, lambda: loop.Worker(option, results))


def everything():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def results():
    return {path.name: path.read_text() for path in OUT.iterdir() if path.is_file()}


def assert_refused(cause, *paths, **options):
    before = everything()
    with pytest.raises(InputError, match=cause):
        run(*paths, **options)
    assert everything() == before


def never():
    raise AssertionError("an image was done again")


@pytest.fixture(autouse=True)
def days(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("day1/a", "day1/b", "day2/a", "day3/c"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(f"{name}.jpg").write_text(name[3::2])


DAY1 = {"a.out": "1a", "b.out": "1b", "all.txt": "1a 1b"}


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_run_that_fails_changes_nothing(overwrite):
    assert run("dya1/a.jpg") == 1 and not OUT.exists()
    run("day1")
    before = everything()
    assert run("dya1/a.jpg", overwrite=overwrite) == 1
    assert run("dya1/a.jpg", "dya1/b.jpg", option="!", overwrite=overwrite) == 1
    assert everything() == before


def test_an_image_that_is_away_keeps_its_results():
    run("day1")
    Path("day1/a.jpg").unlink()
    assert run("day1/a.jpg", "day1/b.jpg", "day3/c.jpg") == 1
    assert results() == DAY1 | {"c.out": "3c", "all.txt": "1a 1b 3c"}


@pytest.mark.parametrize("formats", [["text"], ["all"], ["picture"]])
def test_another_image_of_the_same_name_is_refused(formats):
    run("day1")
    assert_refused("results of .*day1/a.jpg", "day2", formats=formats)


def test_overwrite_replaces_it():
    run("day1")
    assert run("day2", overwrite=True) == 0 and results() == DAY1 | {"a.out": "2a", "all.txt": "1b 2a"}


def test_a_moved_or_touched_image_is_the_same_image():
    run("day1")
    shutil.move("day1", "archive")
    os.utime("archive/a.jpg", (0, 0))
    assert run("archive", meanwhile=never) == 0 and results() == DAY1


def test_a_changed_image_is_done_again_and_its_old_results_are_set_aside():
    run("day1")
    Path("day1/a.jpg").write_text("new")
    assert run("day1") == 0 and results() == DAY1 | {"a.out": "new", "all.txt": "1b new"}
    assert [path.read_text() for path in OUT.glob(".pml/replaced/*/a.out")] == ["1a"]


def test_an_image_that_changes_while_it_is_worked_is_not_recorded():
    assert run("day2", meanwhile=lambda: Path("day2/a.jpg").write_text("the rest")) == 1
    assert run("day2") == 0 and results()["a.out"] == "the rest"


def test_a_merged_file_keeps_every_batch():
    run("day1"), run("day3"), run("day1/b.jpg")
    assert results()["all.txt"] == "1a 1b 3c"


def test_an_image_that_gains_a_namesake_is_merged_once():
    run("day2")
    Path("day2/a.png").write_text("png")
    assert run("day2") == 0 and results()["all.txt"] == "2a png"


def test_other_options_never_lose_a_format():
    run("day1")
    assert_refused("add --format all --format text", "day1", formats=["picture"], option="!")
    assert_refused("in the format text", "day1", formats=["other text"])
    assert run("day1", formats=["picture"]) == 0 and results() == DAY1 | {"a.png": "1a", "b.png": "1b"}
    assert run("day1", formats=["text", "all", "picture"], option="!") == 0 and results()["all.txt"] == "1a! 1b!"


def test_results_of_other_options_go_only_with_overwrite_and_edits_stay():
    run("day1")
    (OUT / "b.out").write_text("corrected")
    assert_refused("other options", "day3", option="!")
    assert_refused("pml copy", "day1", command="paste")
    assert run("day3", formats=["text"], option="!", overwrite=True) == 0
    assert results() == {"b.out": "corrected", "c.out": "3c!"}


def test_a_rerun_that_fails_on_one_image_keeps_its_records():
    run("day1")
    with pytest.raises(InputError, match="all.txt is left as it was"):
        run("day1", option="not 1b")
    assert results() == DAY1 | {"a.out": "1anot 1b"}
    assert run("day1", option="!") == 0 and results()["all.txt"] == "1a! 1b!"


@pytest.mark.parametrize("name", ["a.out", "all.txt"])
def test_an_edited_result_is_kept(name):
    run("day1")
    written = (OUT / name).stat()
    (OUT / name).write_text("x" * written.st_size)
    os.utime(OUT / name, ns=(written.st_atime_ns, written.st_mtime_ns))
    assert run("day1", meanwhile=never) == 0 and run("day1", formats=["text", "all"]) == 0
    assert set(results()[name]) == {"x"}
    assert_refused("edited", "day1", option="!")
    assert run("day1", overwrite=True) == 0 and results() == DAY1


def test_an_edit_during_the_run_is_kept():
    run("day2", formats=["text"])
    assert run("day2", formats=["text"], option="!", meanwhile=lambda: (OUT / "a.out").write_text("corrected")) == 1
    assert results() == {"a.out": "corrected"}


def test_a_users_own_file_is_kept_in_a_folder_of_results():
    run("day1", formats=["text"])
    (OUT / "all.txt").write_text("mine")
    assert_refused("no receipt", "day1")


def test_a_link_is_never_followed():
    run("day1")
    (OUT / "a.out").rename("kept")
    (OUT / "a.out").symlink_to("../kept")
    assert_refused("is a link", "day1", option="!")
    assert run("day1", option="!", overwrite=True) == 0
    assert Path("kept").read_text() == "1a" and results()["a.out"] == "1a!"


def test_earlier_pictures_are_not_inputs():
    run("day1", formats=["picture"], out="day1/first")
    assert run("day1") == 0 and results() == DAY1


@pytest.mark.parametrize("content", ["", "[]", '{"signature": "", "source": [], "status": "done", "files": ["a.out"]}'])
def test_an_unusable_receipt_loses_nothing(content):
    run("day1")
    (OUT / Ledger(OUT).hidden("a", "receipt")).write_text(content)
    assert_refused("receipt is damaged or from another release", "day1")
    with pytest.raises(InputError, match="left as it was"):
        run("day3")
    assert results()["all.txt"] == "1a 1b"
    assert run("day1", overwrite=True) == 0 and results()["all.txt"] == "1a 1b 3c"


def test_a_truncated_part_is_made_again():
    run("day1")
    next(OUT.glob(".pml/*.part")).write_text("")
    (OUT / "all.txt").unlink()
    assert run("day1") == 0 and results() == DAY1


@pytest.mark.parametrize("resumed", ["", "!"])
@pytest.mark.parametrize("renames", range(7))
def test_a_crash_between_any_two_renames_resumes(renames, resumed, monkeypatch):
    run("day2")
    rename, left = Path.replace, iter(range(renames))

    def crashing(path, destination):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return rename(path, destination)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", crashing)
        run("day2", option="!")
    assert run("day2", option=resumed) == 0 and results() == dict.fromkeys(["a.out", "all.txt"], "2a" + resumed)


@pytest.mark.parametrize("files", range(4))
def test_a_full_disk_changes_nothing(files, monkeypatch):
    run("day2")
    before, stage, left = everything(), Staging.open, iter(range(files))

    def filling(staging, destination):
        if next(left, None) is None:
            raise OSError(28, "No space left on device")
        return stage(staging, destination)

    monkeypatch.setattr(Staging, "open", filling)
    with pytest.raises(OSError, match="No space"):
        run("day2", option="!")
    assert everything() == before


def test_two_runs_at_once():
    assert run("day1", meanwhile=lambda: assert_refused("another run", "day1", option="!")) == 0
    assert run("day3", out="both", meanwhile=lambda: run("day1", out="both")) == 0
    assert Path("both/all.txt").read_text() == "1a 1b 3c"
    assert run("day2", out="clash", meanwhile=lambda: run("day1", out="clash")) == 1
    assert Path("clash/a.out").read_text() == "1a"


@pytest.mark.parametrize("order", ["012", "210"])
def test_only_the_last_shard_merges_and_fails(order, monkeypatch):
    Path("day1/a.jpg").write_text("bad")
    monkeypatch.setenv("WORLD_SIZE", "3")
    statuses = []
    for rank in order:
        assert not (OUT / "all.txt").exists()
        monkeypatch.setenv("RANK", rank)
        statuses.append(run("day1", "day3"))
    assert statuses == [0, 0, 1] and results()["all.txt"] == "1b 3c"
