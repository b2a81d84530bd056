import functools
import gc

import pytest
from hypothesis import settings
from problems import PENDULUM, pendulum_model

import lmgtorch as lmg

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


def pytest_collection_finish():
    # Searching the imported modules for garbage would take a twentieth of the suite's time.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def exact_controller():
    """From α to the pendulum's controller on its exact model."""
    return functools.cache(lambda alpha: lmg.solve(PENDULUM, pendulum_model, alpha))


@pytest.fixture(scope="session")
def pendulum_data():
    return lmg.collect(PENDULUM, lmg.plants.PaperPendulum(), 100_000, episode_steps=500, seed=3)


@pytest.fixture(scope="session")
def pendulum_models(pendulum_data):
    """From a name to that model, fitted."""
    return functools.cache(lambda name: lmg.dynamics.LEARNED[name](PENDULUM).fit(pendulum_data))
