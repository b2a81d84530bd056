"""Nothing that a run, a sweep or the user stored is lost."""

import pytest
from commands import QUICK, assert_refused, assert_succeeded, evaluate, read_json, snapshot, train

import lmgtorch as lmg
from lmgtorch.pipeline import training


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
    assert_refused(train(sweep, "-m", *QUICK, "alpha=0.5,7,0.9"), "1 of 3 jobs failed (1)")
    assert [lmg.load(sweep / job).game.alpha for job in "02"] == [0.5, 0.9]
    assert_succeeded(train(sweep / "unrelated", *QUICK))
    before = snapshot(sweep)

    assert_refused(train(sweep, "-m", *QUICK, "seed=0,1"), "already holds a sweep")
    assert_refused(train(sweep, *QUICK), "already holds a sweep")
    assert_refused(evaluate(sweep / "0", sweep, "-m", "overwrite=true"), "an evaluation never alters")
    assert_refused(train(sweep, "-m", *QUICK, "alpha=7,8", "overwrite=true"), "is unchanged")
    assert snapshot(sweep) == before

    assert_succeeded(train(sweep, "-m", *QUICK, "alpha=0.8", "overwrite=true"))
    assert sorted(path.name for path in sweep.iterdir()) == ["0", "multirun.yaml", "sweep.json", "unrelated"]
    assert lmg.load(sweep / "0").game.alpha == 0.8
    assert read_json(sweep / "sweep.json")["status"] == "finished"
    assert snapshot(sweep)["unrelated/run.json"] == before["unrelated/run.json"]


def test_a_job_that_cannot_have_its_folder_fails_the_sweep(tmp_path):
    assert_succeeded(train(tmp_path / "taken/0", *QUICK))
    assert_refused(train(tmp_path / "taken", "-m", *QUICK), "1 of 1 jobs failed (0)")
    shared = train(tmp_path / "shared", "-m", *QUICK, "alpha=0.8,0.9", "hydra.sweep.subdir=same", "overwrite=true")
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
