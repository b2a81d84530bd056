import json
import shutil

import numpy as np
import pytest
from commands import QUICK, ROOT, assert_refused, assert_succeeded, evaluate, read_json, run, snapshot
from omegaconf import OmegaConf
from scipy import stats

SMALL = (*QUICK, "task.trial.steps=400", "pictures=false")


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    result = run("train.py", "-m", *SMALL, "alpha=0.75,7,0.5", "seed=0,1,2", f"hydra.sweep.dir='{folder}'")
    assert_refused(result, "3 of 9 jobs failed")
    return folder


def test_runs_are_grouped_over_seeds_and_failures_named(sweep, tmp_path):
    before, result = snapshot(sweep), evaluate(sweep, tmp_path)
    assert_succeeded(result)
    assert snapshot(sweep) == before
    metrics = read_json(tmp_path / "metrics.json")
    assert [(group["settings"], group["runs"]) for group in metrics["groups"]] == [
        ({"alpha": "0.75"}, ["0", "1", "2"]),
        ({"alpha": "0.5"}, ["6", "7", "8"]),
    ]
    costs = [read_json(sweep / job / "metrics.json")["evaluation"][0]["cost"]["mean"] for job in "678"]
    (pooled,) = metrics["groups"][1]["evaluation"]
    expected = np.mean(costs), *stats.ttest_1samp(costs, 0).confidence_interval()
    assert tuple(pooled["cost"].values()) == pytest.approx(expected)
    assert pooled["success_rate"]["low"] == pytest.approx(stats.binomtest(60, 60).proportion_ci(method="wilson").low)
    assert [name[0] for name in metrics["left_out"]] == ["3", "4", "5"]
    assert "alpha=7 seed=0" in result.out
    assert {"comparison-results.png", "comparison-value.png"} <= {file.name for file in tmp_path.iterdir()}


def test_a_comparison_reruns_each_controller_as_its_own_evaluation_would(sweep, tmp_path):
    asked = "vary={mass:[1,2]}", "episodes=5"
    assert_succeeded(evaluate(sweep, tmp_path / "all", *asked))
    costs = []
    for job in "012":
        assert_succeeded(evaluate(sweep / job, tmp_path / job, *asked))
        costs.append(read_json(tmp_path / job / "metrics.json")["evaluation"][1]["cost"]["mean"])
    heavy = read_json(tmp_path / "all/metrics.json")["groups"][0]["evaluation"][1]
    assert (heavy["parameters"], heavy["cost"]["mean"]) == ({"mass": 2}, pytest.approx(np.mean(costs)))


def test_unfinished_and_damaged_runs_are_named(sweep, tmp_path):
    copy = shutil.copytree(sweep, tmp_path / "copy")
    for file in (copy / "0/run.json", copy / "sweep.json"):
        file.write_text(json.dumps(read_json(file) | {"status": "running"}))
    (copy / "1/run.json").write_text("{")
    shutil.rmtree(copy / "3")
    (copy / "6/controller.safetensors").write_bytes(b"")
    (copy / "7/metrics.json").write_text('{"evaluation": [3]}')
    result = evaluate(copy, tmp_path / "out")
    assert_succeeded(result)
    metrics = read_json(tmp_path / "out/metrics.json")
    assert [group["runs"] for group in metrics["groups"]] == [["2"], ["8"]]
    assert sorted(name[0] for name in metrics["left_out"]) == list("0134567")
    assert "has not ended" in result.out


@pytest.mark.parametrize(
    ("asked", "message"), [("vary={weight:[1]}", "it has mass, length"), ("export=[c]", "does not apply to a sweep")]
)
def test_a_comparison_with_nothing_to_show_is_refused(sweep, tmp_path, asked, message):
    assert_refused(evaluate(sweep, tmp_path, asked), message)


def test_models_are_told_apart_by_name_and_compared_on_their_error(tmp_path):
    overrides = "task=gym_pendulum", "model=linear,nrbf", "solver.resolution=[32,33]", "task.trial.episodes=2"
    assert_succeeded(run("train.py", "-m", *overrides, "pictures=false", f"hydra.sweep.dir='{tmp_path / 'sweep'}'"))
    assert_succeeded(evaluate(tmp_path / "sweep", tmp_path / "out"))
    linear, nrbf = read_json(tmp_path / "out/metrics.json")["groups"]
    assert (linear["settings"], nrbf["settings"]) == ({"model": "linear"}, {"model": "nrbf"})
    assert linear["model"]["held_out_rmse/omega"] > 100 * nrbf["model"]["held_out_rmse/omega"]
    assert (tmp_path / "out/comparison-models.png").exists()


def test_the_third_figure_has_the_reference_costs(tmp_path):
    assert_succeeded(run("train.py", "experiment=figure3", f"hydra.sweep.dir='{tmp_path / 'sweep'}'"))
    assert_succeeded(evaluate(tmp_path / "sweep", tmp_path / "out"))
    costs = {
        (*group["settings"].values(), plant["parameters"]["certainty"]): round(plant["cost"], 1)
        for group in read_json(tmp_path / "out/metrics.json")["groups"]
        for plant in group["evaluation"]
    }
    assert (costs["0", "1", 0.9], costs["0.99", "1", 0.7], costs["1", "1", 0.6]) == (212.3, 247.3, 739.3)


@pytest.mark.parametrize("name", ["figure2", "figure4", "figures5to7"])
def test_a_job_of_each_other_experiment_runs(tmp_path, name):
    swept = OmegaConf.load(ROOT / f"conf/experiment/{name}.yaml").hydra.sweeper.params
    last = [f"{key}={values.rpartition(',')[2]}" for key, values in swept.items()]
    assert_succeeded(run("train.py", f"experiment={name}", *last, f"hydra.sweep.dir='{tmp_path}'"))
    assert read_json(tmp_path / "0/metrics.json")["solver"]["alpha"] == 1


def test_tasks_of_both_kinds_are_compared_and_a_users_picture_survives(tmp_path):
    swept = "task=gridworld,paper_pendulum", "pictures=false", f"hydra.sweep.dir='{tmp_path / 'sweep'}'"
    assert_succeeded(run("train.py", "-m", *swept))
    assert_succeeded(evaluate(tmp_path / "sweep", tmp_path / "out"))
    metrics = read_json(tmp_path / "out/metrics.json")
    assert [group["settings"] for group in metrics["groups"]] == [{"task": "gridworld"}, {"task": "paper_pendulum"}]
    assert sum("results" in name for name in metrics["pictures"]) == 2
    (tmp_path / "out/comparison-mine.png").touch()
    assert_succeeded(evaluate(tmp_path / "sweep/0", tmp_path / "out", "overwrite=true"))
    assert [file.name for file in tmp_path.glob("out/*.png")] == ["comparison-mine.png"]
