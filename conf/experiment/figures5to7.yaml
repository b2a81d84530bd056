# @package _global_
# The paper's Figures 5 to 7: the error, the solution and the arrival time of exact and learned models.
defaults:
  - override /task: paper_pendulum

task:
  trial: {episodes: 50, steps: 20000}
pictures: false

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      solver: spline,paper
      temperature: 1,0.1
      model: exact,linear,nrbf
      alpha: 0,0.75,0.9,0.95,1
