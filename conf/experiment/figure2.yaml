# @package _global_
# The paper's Figure 2: the grid world's value and visits, solved with and without wind.
defaults:
  - override /task: gridworld

task:
  test_certainty: [1.0, 0.7]
pictures: false

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      task.certainty: 1.0,0.9
      alpha: 0,0.95,0.99,1
