# @package _global_
# Gymnasium's acrobot. The task is inferred, and a longer solve at a lower temperature saves about a step.
defaults:
  - gymnasium
  - override /solver: neural_long

task:
  plant:
    id: Acrobot-v1

temperature: 0.002

solver:
  max_steps: 1500
  horizon: 150
  inherits: false

data:
  steps: 5000
