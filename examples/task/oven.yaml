# An oven whose sensor sits far from its heater, known only by its log.
name: oven
state:
  temperature: [0, 250]
action:
  power: {range: [0, 100], slew: 10}  # percent, and at most 10 more or less in a second
dt: 5
setpoint:
  temperature: [60, 160]
exogenous:
  door: [0, 1]  # how far it is open
cost: {name: quadratic, weight: {temperature: 1}, target: {temperature: 120}}
log:
  time: seconds
trial:
  steps: 150
  episodes: 20
  success: {name: near, target: {temperature: 120}, tolerance: {temperature: 1}}
  hold: 50
