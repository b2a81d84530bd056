# @package _global_
# Swing up and balance the RealAIGym double pendulum with a motor at the elbow alone. Both angles are 0 hanging down.
defaults:
  - override /model: exact
  - override /solver: neural_long
  - _self_

task:
  name: acrobot
  state:
    shoulder: angle
    elbow: angle
    shoulder_rate: [-20, 20]
    elbow_rate: [-30, 30]
  action:
    torque: [-6, 6]
  dt: 0.02
  cost:
    - {name: links, weight: {shoulder: 1, elbow: 1}, target: {shoulder: 3.141592653589793}}
    - {name: quadratic, weight: {shoulder_rate: 0.006, elbow_rate: 0.006}}
  action_cost: {name: quadratic, weight: {torque: 0.12}}
  plant:
    name: acrobot
  plausible:  # the neural solver trains against these
    actuator_gain: [0.8, 1.25]
    action_delay: [1]
    sensor_noise: [0.004]
    push: [0.1]
    m2: [0.5, 0.75]
    r2: [0.21, 0.29]
    inertia1: [0.025, 0.039]
    inertia2: [0.042, 0.062]
    damping1: [-0.08, 0.1]
    damping2: [-0.08, 0.1]
  trial:
    steps: 500
    episodes: 200
    success: {name: near, target: {shoulder: 3.141592653589793}, tolerance: {shoulder: 0.1, elbow: 0.1}}
    hold: 50

data:  # for a learned model
  steps: 5000
  rounds: 7
  episode_steps: 175
