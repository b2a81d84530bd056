defaults:
  - auto
  - _self_

name: paper
