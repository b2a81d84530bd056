name: heater
state:
  temperature: [5, 35]
action:
  heat: [0, 1]
dt: 1
cost: {name: quadratic, target: {temperature: 21}, weight: {temperature: 1}}
plant:
  _target_: heater.Heater
trial:
  steps: 600
  episodes: 1  # the start is fixed and the plant has no noise
  start: {temperature: 15}
  success: {name: near, target: {temperature: 21}, tolerance: {temperature: 0.1}}
  hold: 100
