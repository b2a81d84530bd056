# A motor with a weight on its shaft, known only by its log. theta = 0 hangs down.
name: rig
state:
  theta: angle
  omega: {range: [-35, 35], rate_of: theta}
action:
  voltage: [-3, 3]
dt: 0.025
cost: {name: cosine, weight: {theta: 1, omega: 0.001}, target: {theta: 3.1416}}
log:
  time: {column: millis, scale: ms}
  columns:
    theta: {column: angle, scale: degrees}
    voltage: volts
trial:
  steps: 240
  start: {theta: 0, omega: 0}
  success: {name: near, target: {theta: 3.1416}, tolerance: {theta: 0.25}}
  hold: 80
