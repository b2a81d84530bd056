# @package _global_
# Swing a pole up on a cart, within a short track. theta = 0 is upright.
task:
  name: cartpole
  state:
    position: [-2.4, 2.4]
    theta: angle
    velocity: [-6, 6]
    omega: [-12, 12]
  action:
    force: [-10, 10]
  dt: 0.05
  cost:
    - {name: cosine, weight: {theta: 1, position: 0.1}}
    - {name: outside, bounds: {position: [-2.2, 2.2]}, value: 10}
  action_cost: {name: quadratic, weight: {force: 0.0001}}
  plant:
    name: cartpole
    l: 0.5  # from the pivot to the pole's centre
  trial:
    steps: 200
    episodes: 100
    within: {name: near, tolerance: {position: 2.4}}
    success: {name: near, tolerance: {theta: 0.25}}
    hold: 50

data:
  steps: 5000
  episode_steps: 100
