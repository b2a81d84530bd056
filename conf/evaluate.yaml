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
  help:
    template: |
      Try or export the controller of a finished run, or compare the runs of a sweep. The key run is required.

        ${hydra.help.app_name} run=outputs/first 'vary={mass:[1,2]}'
        ${hydra.help.app_name} run=outputs/first 'export=[c]'

      Set any of these as key=value:

      $CONFIG
      ${hydra.help.footer}
