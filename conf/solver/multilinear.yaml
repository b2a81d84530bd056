defaults:
  - auto
  - _self_

name: multilinear
