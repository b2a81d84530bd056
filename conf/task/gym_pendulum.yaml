# @package _global_
# Gymnasium's pendulum, whose motor is too weak to lift it in one swing. The cost is its negative reward.
task:
  name: gym_pendulum
  state:
    theta: angle
    omega: [-8, 8]
  action:
    torque: [-2, 2]
  dt: 0.05
  cost: {name: quadratic, weight: {theta: 1, omega: 0.1}}
  action_cost: {name: quadratic, weight: {torque: 0.001}}
  plant:
    name: gymnasium
    id: Pendulum-v1
    observation:
      theta: {cos: 0, sin: 1}
      omega: 2
  plausible: {actuator_gain: [0.5, 2]}  # for alpha=auto
  trial:
    steps: 200
    episodes: 100
    seed: 0  # reset(seed=0) to reset(seed=99), whatever the run's seed
    success: {name: near, tolerance: {theta: 0.1, omega: 0.5}}
    hold: 50

data:
  steps: 200
