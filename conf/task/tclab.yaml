# @package _global_
# The Temperature Control Lab: two heaters that warm each other, each read through a slow sensor. Temperatures are in °C.
task:
  name: tclab
  state:
    T1: [0, 100]
    T2: [0, 100]
  action:
    Q1: [0, 100]  # in percent of full power
    Q2: [0, 100]
  dt: 5
  setpoint:
    T1: [25, 70]
    T2: [25, 60]
  cost: {name: quadratic, weight: {T1: 1, T2: 1}, target: {T1: 45, T2: 38}}
  log:  # how to read data.path
    time: t
  plant:  # with data.path it serves the evaluation alone
    name: tclab
    room: 21.0
  trial:
    steps: 360
    episodes: 20
    success: {name: near, target: {T1: 45, T2: 38}, tolerance: {T1: 0.5, T2: 0.5}}
    hold: 120

data:  # 90 minutes, in one run
  steps: 1080
  episode_steps: 1080
