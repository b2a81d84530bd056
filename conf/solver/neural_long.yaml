# The neural solver with all of its steps. Robustness goes on improving after the cost on the model has stopped.
defaults:
  - neural
  - _self_

max_steps: 2400
horizon: 300
stop_early: false
