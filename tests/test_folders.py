"""Nothing that a run, a sweep or the user stored is lost."""

import itertools
import os
import shutil
from contextlib import suppress

import pytest
from commands import QUICK as SMALL
from commands import assert_refused, assert_succeeded, evaluate, read_json, snapshot, train

import lmgtorch as lmg
from lmgtorch.pipeline import gridworld, training
from lmgtorch.runs.files import current, is_finished, record_in
from lmgtorch.runs.folder import OutputFolder
from lmgtorch.storage import write_atomically

QUICK = (*SMALL, "pictures=false")
GRID = ("task=gridworld", "pictures=false")


def test_a_run_is_replaced_only_on_request_and_only_after_success(tmp_path, monkeypatch):
    (tmp_path / "notes.txt").write_text("mine")
    assert_succeeded(train(tmp_path, *QUICK[1:], "data.steps=20000"))
    before = snapshot(tmp_path)
    assert_refused(train(tmp_path, *QUICK), "already holds a run")
    assert_refused(train(tmp_path, "-m", *QUICK, "seed=0,1"), "already holds a run")
    assert_refused(train(tmp_path, *QUICK, "solver.max_steps=1", "overwrite=true"), "did not converge")

    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(training, "publish", interrupt)
        assert train(tmp_path, *QUICK, "overwrite=true").code == 130
    assert {name: content for name, content in snapshot(tmp_path).items() if name[0] != "."} == before

    assert_succeeded(train(tmp_path, *QUICK, "alpha=0.9", "overwrite=true"))
    after = snapshot(tmp_path)
    assert lmg.load(tmp_path).game.alpha == 0.9
    assert set(before) & set(after) == {
        "notes.txt",
        "controller.safetensors",
        "metrics.json",
        "report.html",
        "run.json",
    }
    assert not any("/" in name for name in after)


def test_a_failed_run_says_why_and_can_be_retried_in_place(tmp_path):
    assert_refused(train(tmp_path, "alpha=2"), "alpha must")
    with pytest.raises(lmg.FileError, match=r"failed \(alpha must"):
        lmg.load(tmp_path)
    assert_succeeded(train(tmp_path, *QUICK))


def test_a_users_file_with_one_of_our_names_is_in_the_way(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    assert_refused(train(tmp_path, *QUICK), "already holds report.html")
    assert snapshot(tmp_path) == {"report.html": b"mine"}


def test_a_sweep_is_guarded_and_replaced_as_a_whole(tmp_path):
    sweep = tmp_path / "my sweep"
    assert_refused(train(sweep, "-m", *GRID, "alpha=0.5,7,0.9"), "1 of 3 jobs failed (1)")
    assert [lmg.load(sweep / job).game.alpha for job in "02"] == [0.5, 0.9]
    assert_succeeded(train(sweep / "unrelated", *GRID))
    before = snapshot(sweep)

    assert_refused(train(sweep, "-m", *GRID, "seed=0,1"), "already holds a sweep")
    assert_refused(train(sweep, *GRID), "already holds a sweep")
    assert_refused(evaluate(sweep / "0", sweep, "-m", "overwrite=true"), "an evaluation never alters")
    assert_refused(train(sweep, "-m", *GRID, "alpha=7,8", "overwrite=true"), "is unchanged")
    assert snapshot(sweep) == before

    assert_succeeded(train(sweep, "-m", *GRID, "alpha=0.8", "overwrite=true"))
    assert sorted(path.name for path in sweep.iterdir()) == ["0", "multirun.yaml", "sweep.json", "unrelated"]
    assert lmg.load(sweep / "0").game.alpha == 0.8
    assert read_json(sweep / "sweep.json")["status"] == "finished"
    assert snapshot(sweep)["unrelated/run.json"] == before["unrelated/run.json"]


def test_a_job_that_cannot_have_its_folder_fails_the_sweep(tmp_path):
    assert_succeeded(train(tmp_path / "taken/0", *GRID))
    assert_refused(train(tmp_path / "taken", "-m", *GRID), "1 of 1 jobs failed (0)")
    shared = train(tmp_path / "shared", "-m", *GRID, "alpha=0.8,0.9", "hydra.sweep.subdir=same", "overwrite=true")
    assert_refused(shared, "another job of this sweep")
    assert lmg.load(tmp_path / "shared/same").game.alpha == 0.8


def test_replacing_a_sweep_leaves_nothing_of_a_job_that_was_retried_by_hand(tmp_path):
    assert_refused(train(tmp_path, "-m", *QUICK, "alpha=7"), "jobs failed")
    assert_succeeded(train(tmp_path / "0", *QUICK[1:], "data.steps=20000"))
    retried = set(snapshot(tmp_path / "0"))
    assert_succeeded(train(tmp_path, "-m", *QUICK, "overwrite=true"))
    assert retried & set(snapshot(tmp_path / "0")) == {
        "controller.safetensors",
        "metrics.json",
        "report.html",
        "run.json",
    }


def test_a_file_in_place_of_the_folder_is_named(tmp_path):
    (tmp_path / "file").touch()
    assert_refused(train(tmp_path / "file", *QUICK), "cannot make the folder")


class Killed(BaseException):
    pass


def write(path, kind, text, overwrite=True):
    """A run, or a sweep with one job for each letter."""
    folder = OutputFolder(path, kind, {"overrides": [text]}, overwrite=overwrite, trains=True)
    try:
        for name in text if kind == "sweep" else ():
            if not is_finished(current(folder.work / name)):
                job = OutputFolder(
                    folder.work / name, "run", {"overrides": [text], "in_sweep": name}, overwrite=False, trains=True
                )
                fill(job, text)
        fill(folder, text) if kind == "run" else folder.finish()
    finally:
        folder.release()


def fill(folder, text):
    try:
        for name in ("controller.safetensors", "metrics.json", *["data.npz"] * (text == "ab")):
            write_atomically(folder.work / name, text.encode())
        folder.finish()
    finally:
        folder.release()


def whole_result(path):
    """The text of a finished folder whose files all agree."""
    (text,) = record_in(path)["overrides"]
    runs = [path / name for name in text] if (path / "sweep.json").exists() else [path]
    assert is_finished(path)
    for run in runs:
        assert (record_in(run)["overrides"], is_finished(run)) == ([text], True)
        files = {file.name: file.read_text() for file in run.glob("[cmd]*.*")}
        assert files == dict.fromkeys(["controller.safetensors", "metrics.json", *["data.npz"] * (text == "ab")], text)
    return text


@pytest.mark.parametrize("new", ["run", "sweep"])
@pytest.mark.parametrize("old", ["run", "sweep", None])
def test_a_kill_at_any_change_of_a_file_leaves_a_whole_result_and_the_same_command_finishes(
    tmp_path, monkeypatch, old, new
):
    monkeypatch.setattr(os, "fsync", lambda file: None)
    for last in itertools.count():
        path, changes = tmp_path / str(last), itertools.count()
        if old:
            write(path, old, "ab")

        def dying(change, changes=changes, last=last):
            def changed(*arguments, **options):
                if next(changes) >= last:
                    raise Killed
                return change(*arguments, **options)

            return changed

        with monkeypatch.context() as patch, suppress(Killed):
            for name in ("replace", "unlink", "rmdir"):
                patch.setattr(os, name, dying(getattr(os, name)))
            write(path, new, "bc", overwrite=bool(old))
        if old or is_finished(current(path)):
            assert whole_result(current(path)) in ("ab", "bc")
        if is_finished(path):
            whole_result(path)
        if old or not is_finished(current(path)):
            write(path, new, "bc", overwrite=bool(old))
            assert whole_result(path) == "bc"
            assert not [name for name in snapshot(path) if name.startswith((".", "a/"))]
        if next(changes) <= last:
            break
    assert last > 5


def test_a_second_writer_is_refused_and_changes_nothing(tmp_path):
    assert_succeeded(train(tmp_path, *GRID))
    with OutputFolder(tmp_path, "run", {}, overwrite=True, trains=True).writing():
        before = snapshot(tmp_path)
        for sweep in ((), ("-m",)):
            assert_refused(train(tmp_path, *sweep, *GRID, "overwrite=true"), "another command is writing")
        assert snapshot(tmp_path) == before


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_sweep_that_is_started_again_runs_only_its_unfinished_jobs(tmp_path, monkeypatch, overwrite):
    if overwrite:
        assert_succeeded(train(tmp_path, *GRID))
    arguments, trained, real = ("-m", *GRID, "alpha=0.1,0.2,0.3", f"overwrite={overwrite}"), [], gridworld.train

    def counted(settings, *others):
        trained.append(settings["alpha"])
        ending = real(settings, *others)
        if len(trained) == 2:
            raise KeyboardInterrupt
        return ending

    monkeypatch.setattr(gridworld, "train", counted)
    assert train(tmp_path, *arguments).code == 130
    assert_succeeded(train(tmp_path, *arguments))
    assert trained == [0.1, 0.2, 0.2, 0.3]
    assert [lmg.load(tmp_path / job).game.alpha for job in "012"] == [0.1, 0.2, 0.3]


def test_the_limit_on_memory_reaches_the_data_and_the_fit(tmp_path, monkeypatch):
    limit = "solver.resolution=[8,9]", "solver.memory_gb=0.002"
    assert_refused(train(tmp_path, *limit, "data.steps=20000"), "a data set of 20,000 steps needs")
    limit = "task=gym_pendulum", "solver=neural", "solver.memory_gb=0.0001"
    monkeypatch.setattr("lmgtorch.tuning.rounds._explorer", lambda *arguments: None)
    assert_refused(
        train(tmp_path, *limit, "data.steps=500", "data.rounds=2", "model=linear"), "a fit to 500 steps needs"
    )


def test_a_job_that_was_killed_while_moving_in_is_completed_and_kept(tmp_path):
    arguments = "-m", *GRID, "alpha=0.1,0.2"
    assert_succeeded(train(tmp_path, *arguments))
    shutil.copytree(tmp_path / "0", tmp_path / "copy")
    (tmp_path / "copy").rename(tmp_path / "0/.replacement")
    for record in (tmp_path / "sweep.json", tmp_path / "0/run.json"):
        record.write_text(record.read_text().replace('"finished"', '"running"'))
    assert "All 2 jobs finished" in train(tmp_path, *arguments).out
    assert read_json(tmp_path / "0/run.json")["status"] == "finished"
