"""How well a controller's model predicts a log's readings, from its past alone."""

from lmgtorch.control.controller import Controller
from lmgtorch.errors import InputError
from lmgtorch.identification.forecast import HORIZON, Forecaster, Prediction
from lmgtorch.logs.log import Log


def predict(controller: Controller, log: Log, horizon: int = HORIZON) -> Prediction:
    """Run the controller's model and estimator along a log, best one that the model was not fitted to."""
    if controller.system.driven != log.system:
        raise InputError(f"the controller was solved for {controller.system}, not for the log's {log.system}")
    return Forecaster(controller.model, log.as_read, controller.estimator).predict(horizon)
