"""Keep parallel jobs from each taking every core."""

import os
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig


class ThreadLimit(Callback):
    """joblib shares the cores out itself. submitit's jobs inherit this environment, before they import anything."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        if "cpus_per_task" in config.hydra.launcher:
            os.environ["OMP_NUM_THREADS"] = str(config.hydra.launcher.cpus_per_task or 1)
