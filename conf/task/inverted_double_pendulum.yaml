# @package _global_
# Gymnasium's double pendulum on a cart, which starts near upright. It needs the mujoco extra.
defaults:
  - override /model: linear

task:
  name: inverted_double_pendulum
  state:  # narrow ranges keep the data near upright, where a linear model is accurate
    position: [-1, 1]
    lower: [-0.15, 0.15]  # the lower link's angle from upright
    upper: [-0.15, 0.15]  # the upper link's angle from the lower one
    velocity: [-1, 1]
    lower_rate: [-1, 1]
    upper_rate: [-1, 1]
  action:
    force: [-1, 1]
  dt: 0.05
  cost:
    name: quadratic
    weight: {position: 0.1, lower: 1, upper: 0.5, lower_rate: 0.001, upper_rate: 0.005}
  action_cost: {name: quadratic, weight: {force: 3}}
  plant:
    name: gymnasium
    id: InvertedDoublePendulum-v5
    observation:
      position: 0
      lower: {sin: 1, cos: 3}
      upper: {sin: 2, cos: 4}
      velocity: 5
      lower_rate: 6
      upper_rate: 7
  trial:
    steps: 1000
    episodes: 10
    seed: 0

data:
  steps: 300
  action_share: 0.3  # the full force would throw it over in two steps
