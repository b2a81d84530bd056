# @package _global_
# The paper's Figure 4: controllers solved for a mass of 1, on heavier pendulums.
defaults:
  - override /task: paper_pendulum
  - override /model: exact

task:
  trial: {episodes: 50, steps: 10000}
vary:
  mass: [1.0, 1.1, 1.2, 1.3, 1.4, 1.5, 1.6, 1.7, 1.8, 1.9, 2.0, 2.1, 2.2, 2.3, 2.4, 2.5]
pictures: false

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      solver: spline,paper
      temperature: 1,0.1
      alpha: 0,0.5,0.75,0.9,0.95,0.99,1
