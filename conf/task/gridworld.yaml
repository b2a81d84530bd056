# @package _global_
# The grid world of Kinjo, Uchibe and Doya (2017): the short way passes between risky cells, and a wind blows down.
task:
  name: gridworld
  kind: tabular
  layout: |  # . free, # risky, @ wall, S start, G goal
    ............
    ............
    ............
    ............
    ............
    ..########..
    ..########..
    S..........G
    ..########..
  map: null  # a file to use in its place: such a layout, or a Moving AI .map
  start: null  # [column, row], in place of S
  goal: null
  step_cost: 1
  risky_cost: 200
  discount: null
  certainty: 1.0  # the chance that a move succeeds, as the solver believes it
  test_certainty: [1.0, 0.9, 0.8, 0.7, 0.6]
  plausible: {certainty: [0.7, 0.8, 0.9, 1.0]}  # for alpha=auto
