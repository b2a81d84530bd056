# The neural solver with all of its steps. Robustness goes on improving after the cost on the model has stopped.
defaults:
  - neural
  - _self_

max_steps: 2200
stop_early: false
