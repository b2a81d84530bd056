# @package _global_
# Gymnasium's continuous lunar lander. It needs the box2d extra.
defaults:
  - override /model: mlp
  - override /solver: neural

task:
  name: lunar_lander
  state:  # the two leg contacts are left out
    x: [-1, 1]
    y: [-0.2, 1.8]
    x_rate: [-1.5, 1.5]
    y_rate: [-1.5, 1]
    tilt: [-0.8, 0.8]
    tilt_rate: [-1.5, 1.5]
  action:  # each engine is off, or has at least half of its power, so a few choices model it better than a range
    main: {choice: [0, 1]}
    side: {choice: [-1, 0, 1]}
  dt: 0.02
  episode_steps: 300
  cost:
    name: quadratic
    weight: {x: 0.7, y: 1, x_rate: 0.5, y_rate: 0.7, tilt: 1, tilt_rate: 0.1}
    target: {y: -0.1}  # below the ground, so that it touches down and does not hover
  action_cost: {name: quadratic, weight: {main: 0.03, side: 0.06}}  # enough to keep the engines off on the ground
  plant:
    name: gymnasium
    id: LunarLanderContinuous-v3
    observation: {x: 0, y: 1, x_rate: 2, y_rate: 3, tilt: 4, tilt_rate: 5}
  trial:
    steps: 1000
    episodes: 100
    seed: 0
    termination: success
    success_above: 0

alpha: 0  # a higher one counts on random firing, which the controller then does not do
offset_free: false
memory: false

solver:
  max_steps: 1500
  stop_early: false  # the last steps centre the landing, which the cost hardly shows
  inherits: false  # the networks that explored have learned to fire more than they should

data:
  steps: 20000
  rounds: 4
  episode_steps: 300
