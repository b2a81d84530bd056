defaults:
  - outputs
  - _self_
  - model: nrbf
  - solver: spline
  - task: paper_pendulum  # last, so that a task can set the keys below
  - override hydra/job_logging: stdout

alpha: 0.75  # robustness, from 0 to 1
temperature: null  # null: the task's
seed: 0
device: cpu  # where the solver runs

data:
  steps: 10000  # real steps to collect, in all
  episode_steps: 500

hydra:
  callbacks:
    sweep_guard:
      trains: true
