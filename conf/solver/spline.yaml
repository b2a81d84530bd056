defaults:
  - auto
  - _self_

name: spline
