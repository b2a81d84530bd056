# @package _global_
# The paper's Figure 3: the grid world's cost as the wind grows.
defaults:
  - override /task: gridworld

task:
  test_certainty: [1.0, 0.95, 0.9, 0.85, 0.8, 0.75, 0.7, 0.65, 0.6, 0.55, 0.5]
pictures: false

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      task.certainty: 1.0,0.9
      alpha: 0,0.5,0.95,0.99,1
