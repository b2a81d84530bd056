# @package _global_
# Bring a quadrotor to hover at the origin from a steep tilt. p, q and r are the rates about the body's axes.
defaults:
  - override /model: exact
  - override /solver: neural
  - _self_

task:
  name: quadrotor
  state:
    x: [-4, 4]
    y: [-4, 4]
    z: [-4, 4]
    roll: [-1.4, 1.4]
    pitch: [-1.4, 1.4]
    yaw: angle
    x_rate: [-8, 8]
    y_rate: [-8, 8]
    z_rate: [-8, 8]
    p: [-15, 15]
    q: [-15, 15]
    r: [-8, 8]
  action:
    front: [0, 2.5]
    left: [0, 2.5]
    back: [0, 2.5]
    right: [0, 2.5]
  dt: 0.02
  cost:
    - {name: quadratic, weight: {x: 1, y: 1, z: 1, x_rate: 0.1, y_rate: 0.1, z_rate: 0.1, p: 0.01, q: 0.01, r: 0.01}}
    - {name: versine, weight: {roll: 1, pitch: 1, yaw: 1}}
  action_cost:
    name: quadratic
    weight: {front: 0.01, left: 0.01, back: 0.01, right: 0.01}
    target: {front: 1.22625, left: 1.22625, back: 1.22625, right: 1.22625}
  plant:
    name: quadrotor
  trial:
    steps: 300
    episodes: 200
    success: {name: ball, centre: {x: 0, y: 0, z: 0}, radius: 0.02}
    hold: 50

data:  # for a learned model
  steps: 4000
  rounds: 6
  episode_steps: 80
