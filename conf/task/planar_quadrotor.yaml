# @package _global_
# Bring a quadrotor in the plane to hover at the origin from any attitude, upside down included.
defaults:
  - override /model: exact
  - override /solver: neural
  - _self_

task:
  name: planar_quadrotor
  state:
    y: [-5, 5]
    z: [-5, 5]
    theta: angle
    y_rate: [-10, 10]
    z_rate: [-10, 10]
    theta_rate: [-25, 25]
  action:
    right: [0, 5]
    left: [0, 5]
  dt: 0.02
  cost: {name: cosine, weight: {y: 1, z: 1, theta: 1, y_rate: 0.1, z_rate: 0.1, theta_rate: 0.01}}
  action_cost: {name: quadratic, weight: {right: 0.01, left: 0.01}, target: {right: 2.4525, left: 2.4525}}
  plant:
    name: planar_quadrotor
  trial:
    steps: 300
    episodes: 200
    success: {name: ball, centre: {y: 0, z: 0}, radius: 0.02}
    hold: 50

data:  # for a learned model
  steps: 1000
  rounds: 4
  episode_steps: 50
