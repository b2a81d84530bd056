name: unicycle
state:
  x: [-3, 3]
  y: [-3, 3]
  heading: angle
action:
  speed: [0, 1]
  turn: [-2, 2]
dt: 0.1
cost: {name: constant, value: 0.1}
action_cost: {_target_: unicycle.steering_cost, weight: 0.005}
goal: {name: ball, centre: {x: 2, y: 0}, radius: 0.3}
forbidden: {name: ball, centre: {x: 0, y: 0}, radius: 0.7}
plant:
  _target_: unicycle.Unicycle
trial:
  _target_: unicycle.dead_ahead
  distance: 2
