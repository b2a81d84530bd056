defaults:
  - auto
  - _self_

name: value_iteration
