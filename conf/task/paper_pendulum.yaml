# @package _global_
# The swing-up of Kinjo, Uchibe and Doya (2017). theta = 0 is upright, and the torque is unlimited.
task:
  name: paper_pendulum
  state:
    theta: angle
    omega: [-12.566370614359172, 12.566370614359172]  # ±4π
  action:
    torque: {sigma: 4}
  dt: 0.01
  temperature: 0.1
  cost:
    name: gaussian_well
    target: {theta: 0, omega: 0}
    width: {theta: 0.7853981633974483, omega: 3.141592653589793}  # π/4, π
    rate: 2.5
  goal: null
  discount: null
  plant:
    name: paper_pendulum
    mass: 1.0
    length: 1.0
    gravity: 9.8
    friction: 0.05
    noise: 4.0
  trial:
    success:
      name: near
      target: {theta: 0, omega: 0}
      tolerance: {theta: 0.1, omega: 0.5}
    steps: 10000
    episodes: 1000

data:
  steps: 100000  # the noise is large against gravity, so learning takes data
  episode_steps: 500
