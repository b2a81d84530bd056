# @package _global_
# An unbalanced disk on a motor with an encoder. theta = 0 hangs down, and the motor cannot lift it in one swing.
task:
  name: disk
  state:
    theta: angle
    omega: {range: [-35, 35], rate_of: theta}
  action:
    voltage: [-3, 3]
  dt: 0.025
  cost: {name: cosine, weight: {theta: 1, omega: 0.001}, target: {theta: 3.141592653589793}}
  log:  # how to read data.path
    columns: {theta: th, voltage: u}
    time: null
    period: 0.025
  plant:  # its owners' equations. With data.path they serve the evaluation alone
    name: disk
    inertia: 1.0
  plausible: {inertia: [0.7, 1.5]}  # for alpha=auto
  trial:
    steps: 240
    episodes: 100
    start: {theta: 0, omega: 0}
    success: {name: near, target: {theta: 3.141592653589793}, tolerance: {theta: 0.25}}
    hold: 81  # steps 160 to 240
