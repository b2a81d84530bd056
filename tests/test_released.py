"""What the released version stored opens, and acts as it did. `released/make.py` made the files with that version."""

import shutil
import sys

import numpy as np
import pytest
from commands import ROOT, assert_refused, assert_succeeded, evaluate, read_json, snapshot

import lmgtorch as lmg
from lmgtorch import archive

STORED = ROOT / "tests/released/format1"
EXPECTED = read_json(STORED / "expected.json")


@pytest.fixture(autouse=True)
def examples(monkeypatch):
    monkeypatch.setattr(sys, "path", [str(ROOT / "examples"), *sys.path])


def mean(figure):
    return figure["mean"] if isinstance(figure, dict) else figure


def load(path, name):
    if not name.startswith("own_code"):
        return lmg.load(path)
    from network import Residual  # noqa: PLC0415

    return lmg.load(path, model=Residual(lmg.load(STORED / "sweep/0").system, 4))


@pytest.mark.parametrize("name", EXPECTED)
def test_a_controller_acts_as_it_did_and_survives_saving_again(name, tmp_path):
    assert archive.read_archive(STORED / name)[0]["format_version"] == 1
    first, expected = load(STORED / name, name), EXPECTED[name]
    first.save(tmp_path / "again")
    tolerance = 1e-3 if name.startswith("own_code") else 1e-8  # that model is in float32
    for controller in (first, load(tmp_path / "again", name)):
        for method in ("forward", "value", "disturbance"):
            got = getattr(controller, method)(expected["states"])
            np.testing.assert_allclose(got, expected[method], rtol=tolerance, atol=tolerance)
        feedback = controller.start()
        np.testing.assert_allclose(list(map(feedback, expected["readings"])), expected["feedback"], atol=tolerance)
        assert controller.average_cost == expected["average_cost"]
        assert expected["diagnostics"].items() <= controller.diagnostics._asdict().items()


def test_a_gymnasium_controller_still_speaks_its_environments_terms():
    controller = lmg.load(STORED / "gymnasium")
    assert controller.act([np.cos(2), np.sin(2), 1]) == pytest.approx(controller([2, 1]))


@pytest.mark.parametrize("name", ["gaussian", "gymnasium", "own_code", "log", "gridworld"])
def test_a_run_is_evaluated_to_its_stored_results(name, tmp_path):
    run = shutil.copytree(STORED / name, tmp_path / "run")
    if name == "own_code":
        assert_refused(evaluate(run, tmp_path / "refused"), "pass trust=true")
    assert_succeeded(evaluate(run, tmp_path / "out", "trust=true", *["export=[c]"] * (name == "log")))
    stored, repeated = (read_json(folder / "metrics.json")["evaluation"] for folder in (run, tmp_path / "out"))
    for before, now in zip(stored, repeated, strict=True):
        assert mean(now["cost"]) == pytest.approx(mean(before["cost"]), rel=1e-3)
    assert snapshot(run) == snapshot(STORED / name)


def test_a_sweep_is_compared(tmp_path):
    assert_succeeded(evaluate(STORED / "sweep", tmp_path, "trust=true"))
    groups = read_json(tmp_path / "metrics.json")["groups"]
    assert [group["settings"] for group in groups] == [{"alpha": "0"}, {"alpha": "0.9"}]
