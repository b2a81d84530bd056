# @package _global_
# Gymnasium's continuous mountain car. Its reward prices only the force; a small cost of time makes the car set off.
task:
  name: mountain_car
  state:
    position: [-1.2, 0.6]
    velocity: [-0.07, 0.07]
  action:
    force: [-1, 1]
  dt: 1  # the environment counts in steps
  cost: {name: constant, value: 0.005}
  action_cost: {name: quadratic, weight: {force: 0.1}}
  goal: {name: box, bounds: {position: [0.45, null], velocity: [0, null]}}
  plant:
    name: gymnasium
    id: MountainCarContinuous-v0
  trial:
    steps: 999
    episodes: 100
    seed: 0

data:
  steps: 2000
  rounds: 2  # random actions stay in the valley
  episode_steps: 250
