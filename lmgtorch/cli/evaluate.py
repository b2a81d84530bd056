"""`lmgtorch-evaluate`, and `evaluate.py` in a checkout."""

from functools import partial

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from lmgtorch.cli.command import as_command
from lmgtorch.cli.own_configs import own_folders


def job(config: DictConfig) -> None:
    from lmgtorch.cli.job import run_job  # noqa: PLC0415  (Hydra answers `--help` and a wrong key without torch)
    from lmgtorch.pipeline.kinds import evaluate  # noqa: PLC0415

    run_job(config, "evaluation", partial(evaluate, own_folders=own_folders(HydraConfig.get())))


main = as_command(hydra.main(config_path="pkg://lmgtorch.conf", config_name="evaluate", version_base="1.3")(job))
