import os
import subprocess
import sys

import pytest
from commands import ROOT, assert_refused, assert_succeeded, evaluate, read_json, run

FAULTY = """
import heater

class Heater(heater.Heater):
    def __init__(self, fails):
        if fails:
            raise KeyError("its own fault")
"""


@pytest.mark.parametrize("launcher", ["parallel", "submitit_local"])
def test_a_failed_job_loses_no_other_and_cores_are_shared(tmp_path, launcher):
    (tmp_path / "task").mkdir()
    (tmp_path / "heater.py").write_text((ROOT / "examples/heater.py").read_text())
    (tmp_path / "faulty.py").write_text(FAULTY)
    (tmp_path / "task/own.yaml").write_text(
        (ROOT / "examples/task/heater.yaml").read_text().replace("heater.H", "faulty.H")
    )
    overrides = "task=own", "model=linear", "+task.plant.fails=true,false", "pictures=false", "task.trial.episodes=2"
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    command = [
        sys.executable,
        ROOT / "train.py",
        f"--config-dir={tmp_path}",
        "-m",
        f"hydra/launcher={launcher}",
        "hydra.sweep.dir=sweep",
        *overrides,
    ]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert (done.returncode, "1 of 2 jobs failed (0)" in done.stderr) == (1, True), done.stderr
    record = read_json(tmp_path / "sweep/1/run.json")
    assert (record["status"], record["threads"]) == ("finished", 1)
    if launcher == "submitit_local":
        return
    assert_refused(evaluate(tmp_path / "sweep", tmp_path / "out"), "trust=true")
    assert_succeeded(evaluate(tmp_path / "sweep", tmp_path / "out", "trust=true"))
    assert "its own fault" in str(read_json(tmp_path / "out/metrics.json")["left_out"])


def test_the_slurm_config_composes():
    result = run("train.py", "hydra/launcher=slurm", "--cfg", "hydra", "--package", "hydra.launcher")
    assert "SlurmLauncher" in result.out
    assert "cpus_per_task: 2" in result.out
