import html.parser
import json
import shutil

import numpy as np
import pytest
import torch
from commands import QUICK, assert_refused, assert_succeeded, evaluate, read_json, snapshot, train
from problems import PENDULUM
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import lmgtorch as lmg


@pytest.fixture(scope="module")
def default_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("default")
    result = train(folder)
    assert_succeeded(result)
    assert str(folder / "report.html") in result.out
    return folder


@pytest.fixture
def copied_run(default_run, tmp_path):
    return shutil.copytree(default_run, tmp_path / "a copy (é)")


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]


def test_the_default_run_swings_up_and_stores_everything(default_run):
    names = {name for name in snapshot(default_run) if not name.startswith("events.out.tfevents.")}
    assert names == {"controller.safetensors", "data.npz", "metrics.json", "report.html", "run.json"}
    metrics, record = read_json(default_run / "metrics.json"), read_json(default_run / "run.json")
    assert metrics["evaluation"][0]["success_rate"]["mean"] == 1
    assert metrics["evaluation"][0]["arrival_time"]["mean"] == pytest.approx(1.25, rel=0.1)
    assert metrics["model"]["held_out_rmse"] == pytest.approx({"theta": 0, "omega": 0.4}, abs=0.01)
    assert (record["status"], record["format_version"], record["config"]["alpha"]) == ("finished", 1, 0.75)
    assert len(lmg.Transitions.load(default_run / "data.npz")) == 100_000
    assert np.diff(lmg.load(default_run)([[-0.2, 0], [0.2, 0]])[:, 0]) / 2 == pytest.approx(-22.75, rel=0.05)


def test_tensorboard_and_the_page_show_the_same_pictures(default_run):
    events = EventAccumulator(str(default_run)).Reload()
    shown = {"model/held_out_loss", "model/held_out_rmse/omega", "solver/residual", "evaluation/arrival_time"}
    assert shown <= set(events.Tags()["scalars"])
    assert {"controller/value", "controller/policy/torque", "data/coverage", "evaluation/trajectory"} <= set(
        events.Tags()["images"]
    )
    assert b"task.plant.mass" in events.PluginTagToContent("hparams")["_hparams_/session_start_info"]
    page = Page(default_run / "report.html")
    assert page.tags.count("img") == len(events.Tags()["images"])
    assert all(link.startswith("data:") for link in page.links)


def test_the_shipped_task_is_the_papers_pendulum(tmp_path, exact_controller):
    assert_succeeded(train(tmp_path, "model=exact", "alpha=0.5", "task.trial.episodes=2"))
    x = PENDULUM.state.scatter(100)
    torch.testing.assert_close(lmg.load(tmp_path)(x), exact_controller(0.5)(x), atol=1e-4, rtol=0)


def test_one_seed_fixes_a_run(tmp_path):
    for name, seed in (("first", 1), ("again", 1), ("other", 2)):
        assert_succeeded(
            train(
                tmp_path / name,
                *QUICK[1:],
                "model=mlp",
                "model.steps=40",
                "data.steps=2e4",
                "pictures=false",
                f"seed={seed}",
            )
        )
    first, again, other = (snapshot(tmp_path / name) for name in ("first", "again", "other"))
    for file in ("controller.safetensors", "data.npz", "metrics.json"):
        assert first[file] == again[file] != other[file]


def test_a_moved_run_is_evaluated_and_left_unaltered(copied_run, tmp_path):
    before = snapshot(copied_run)
    assert_succeeded(evaluate(copied_run, tmp_path / "out", "vary={mass:[1,2.5],friction:0.05}"))
    light, heavy = read_json(tmp_path / "out/metrics.json")["evaluation"]
    assert {**light, "parameters": {}} == read_json(copied_run / "metrics.json")["evaluation"][0]
    assert heavy["parameters"] == {"mass": 2.5, "friction": 0.05}
    assert heavy["arrival_time"]["low"] > light["arrival_time"]["high"]
    assert_refused(evaluate(copied_run, copied_run, "overwrite=true"), "an evaluation never alters")
    assert snapshot(copied_run) == before


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("alpha=1.5", "alpha must lie in [0, 1]"),
        ("alpha=nan", "alpha must be a finite number"),
        ("temperature=0", "temperature must be positive"),
        ("min_share=2", "min_share must lie in [0, 1]"),
        ("data.action_share=0", "action_share must lie in (0, 1]"),
        ("solver=riccati +solver.resolution=8", "solver.resolution does not apply"),
        ("seed=-1", "seed must be a whole number"),
        ("data.steps=5", "too little data"),
        ("data.steps=1e13", "lower data.steps"),
        ("solver.resolution=[64]", "one count for each of theta, omega"),
        ("solver.resolution=[100000,100000]", "would fit"),
        ("device=cuda:99", "use device=cpu"),
        ("overwrite=no", "true or false"),
        ("+model.depth=3", "model.depth does not apply"),
        ("+alpah=0.5", "alpah does not apply"),
        ("alpah=0.5", "there is no key alpah. Did you mean alpha?"),
        ("model=forest", "Available options in 'model'"),
        ("alpha=[", "no viable alternative"),
        ("~task.dt", "task.dt is missing"),
        ("task.state.omega=[3,-3]", "low < high"),
        ("alpha=${nothing}", "cannot resolve alpha"),
        ("model=exact alpha=0 solver.resolution=8", "may be too coarse"),
        ("model=exact alpha=1 temperature=0.01", "unstable on its own model"),
    ],
)
def test_bad_input_gets_one_message_and_no_controller(tmp_path, overrides, message):
    result = train(tmp_path, *overrides.split())
    assert_refused(result, message)
    assert result.err.count("Error:") == 1
    assert not (tmp_path / "controller.safetensors").exists()


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("controller.safetensors", b'alpha\\": 0.75', b'alpha\\": 0.85', "checksum does not match"),
        ("controller.safetensors", b'format_version\\": 2', b'format_version\\": 9', "upgrade lmgtorch"),
        ("run.json", b'"format_version": 1', b'"format_version": 9', "upgrade lmgtorch"),
        ("run.json", b'"finished"', b'"running"', "is unfinished"),
        ("run.json", b'"status"', b"status", "run.json is damaged"),
        ("run.json", b'"gaussian_well"', b'"builtins.print"', "task.cost.name must be one of"),
        ("run.json", b'"mass"', b'"_target_"', "pass trust=true"),
    ],
)
def test_a_damaged_or_newer_run_gets_one_message(copied_run, tmp_path, file, old, new, message):
    (copied_run / file).write_bytes((copied_run / file).read_bytes().replace(old, new))
    assert_refused(evaluate(copied_run, tmp_path / "out"), message)


def test_text_in_a_stored_run_stays_text(copied_run, tmp_path, monkeypatch):
    monkeypatch.setenv("PRIVATE", "hunter2")
    record = read_json(copied_run / "run.json")
    record["config"]["task"]["name"] = "<script>x</script> ${oc.env:PRIVATE}"
    (copied_run / "run.json").write_text(json.dumps(record))
    assert_succeeded(evaluate(copied_run, tmp_path / "out", "episodes=5"))
    assert "script" not in Page(tmp_path / "out/report.html").tags
    assert not any(b"hunter2" in content for content in snapshot(tmp_path / "out").values())
