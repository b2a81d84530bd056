"""`lmgtorch-evaluate`, and `evaluate.py` in a checkout."""

import hydra
from omegaconf import DictConfig

from lmgtorch.cli.job import run_job
from lmgtorch.pipeline.evaluation import evaluate_run


def job(config: DictConfig) -> None:
    run_job(config, "evaluation", evaluate_run)


main = hydra.main(config_path="pkg://lmgtorch.conf", config_name="evaluate", version_base="1.3")(job)
