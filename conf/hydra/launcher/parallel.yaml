# On this machine: a job on each core, and the cores shared out if n_jobs is lower.
defaults:
  - joblib
  - _self_

n_jobs: -1
batch_size: 1  # jobs differ in length, so each worker takes the next when it is free
