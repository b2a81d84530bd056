defaults:
  - outputs
  - _self_
  - override hydra/job_logging: stdout

run: null  # a finished run's folder, or a sweep's to compare its runs
vary: null  # plant parameters and their values, such as {mass:[1,1.5,2]}; null: as in training
robustness: false  # vary each parameter alone, with gain, delay, noise and the adversary, and find where it works
episodes: null  # null: as many as in training
seed: null  # null: the run's
trust: false  # allow the run to import its own Python code

hydra:
  callbacks:
    folder_guard:
      trains: false
