defaults:
  - auto
  - _self_

name: newton
