# @package _global_
# Swing two links up on a cart. Both angles are 0 upright.
defaults:
  - override /model: exact
  - override /solver: neural
  - _self_

task:
  name: double_cartpole
  state:
    position: [-3, 3]
    lower: angle
    upper: angle
    velocity: [-8, 8]
    lower_rate: [-15, 15]
    upper_rate: [-20, 20]
  action:
    force: [-20, 20]
  dt: 0.025
  cost:
    name: cosine
    weight: {lower: 1, upper: 1, position: 0.1, velocity: 0.002, lower_rate: 0.002, upper_rate: 0.002}
  action_cost: {name: quadratic, weight: {force: 0.0005}}
  plant:
    name: double_cartpole
  trial:
    steps: 400
    episodes: 200
    success: {name: near, tolerance: {lower: 0.1, upper: 0.1, position: 1}}
    hold: 50

data:  # for a learned model
  steps: 15000
  rounds: 8
  episode_steps: 200
