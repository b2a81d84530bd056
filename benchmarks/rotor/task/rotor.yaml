name: rotor
state:
  angle: angle
  speed: {range: [-12, 12], rate_of: angle}
action:
  torque: [-4, 5]
dt: 0.04
cost: {name: cosine, weight: {angle: 1, speed: 0.004}, target: {angle: 2.5}}
action_cost: {name: quadratic, weight: {torque: 0.002}}
log:
  time: t
plant:
  _target_: rotor_plant.Rotor
trial:
  steps: 200
  success: {name: near, target: {angle: 2.5}, tolerance: {angle: 0.1}}
  hold: 25
