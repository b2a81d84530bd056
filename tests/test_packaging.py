"""A wheel and a git URL each give commands that work from another folder."""

import os
import shutil
import subprocess
import sys

import pytest
from commands import QUICK, ROOT, read_json


def call(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_copy_trains_and_evaluates(tmp_path, route):
    source, site, pip = tmp_path / "source", tmp_path / "site", (sys.executable, "-m", "pip")
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "outputs", "build", "*.egg-info", "__pycache__"))
    if route == "wheel":
        call(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
            call("git", "-c", "user.name=test", "-c", "user.email=test@example.com", *step, cwd=source)
        requirement = f"git+{source.as_uri()}"
    call(*pip, "install", "--no-deps", "--target", site, requirement)

    for folder, installed in (("lmgtorch", "lmgtorch"), ("conf", "lmgtorch/conf")):
        files = [file.relative_to(source / folder) for file in (source / folder).rglob("*.*")]
        assert [file for file in files if not (site / installed / file).exists()] == []
    elsewhere = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(site)}}
    assert str(site) in call(sys.executable, "-c", "import lmgtorch.conf; print(lmgtorch.conf.__file__)", **elsewhere)
    assert (site / "bin/lmgtorch-evaluate").exists()
    if route == "git":  # it holds the same files as the wheel
        return
    call(site / "bin/lmgtorch-train", *QUICK, "hydra.run.dir=run", **elsewhere)
    call(site / "bin/lmgtorch-evaluate", "run=run", "vary={mass:[2]}", **elsewhere)
    (metrics,) = tmp_path.glob("outputs/evaluate/*/metrics.json")
    assert read_json(metrics)["evaluation"][0]["success_rate"]["mean"] == 1


@pytest.mark.parametrize(
    ("script", "argument", "answer"),
    [
        ("train.py", "--help", "min_share"),
        ("train.py", "alhpa=1", "no key alhpa. Did you mean alpha?"),
        ("evaluate.py", "-h", "trust"),
    ],
)
def test_help_and_a_mistyped_key_are_answered_without_torch(script, argument, answer):
    blocked = f"import runpy, sys; sys.modules['torch'] = None; runpy.run_path({script!r}, run_name='__main__')"
    result = subprocess.run(
        [sys.executable, "-c", blocked, argument], capture_output=True, text=True, cwd=ROOT, check=False
    )
    assert (answer in result.stdout + result.stderr, "Traceback" in result.stderr) == (True, False)


def test_the_core_imports_without_hydra_or_gymnasium():
    absent = dict.fromkeys(["hydra", "omegaconf", "gymnasium", "pyarrow", "h5py", "filelock", "charset_normalizer"])
    blocked = f"import sys; sys.modules.update({absent})"
    assert "solve" in call(sys.executable, "-c", f"{blocked}; import lmgtorch; print(lmgtorch.__all__)", cwd=ROOT)
