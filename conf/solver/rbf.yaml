defaults:
  - auto
  - _self_

name: rbf
