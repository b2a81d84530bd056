# What train.yaml and evaluate.yaml share: where results go, and that Hydra writes nothing there itself.
defaults:
  - _self_

export: []  # any of onnx and c
table_resolution: null  # the C export's nodes along each state axis; null: the solver's, raised if need be
c_prefix: lmg  # what the names of the C export begin with; give each controller in a program its own
overwrite: false  # replace a folder's results, once the new ones are complete

hydra:
  run:
    dir: outputs/${hydra.job.config_name}/${now:%Y-%m-%d_%H-%M-%S_%f}
  sweep:
    dir: ${hydra.run.dir}  # so that `-m` honours hydra.run.dir too
  output_subdir: null
  job:
    chdir: false
  callbacks:
    folder_guard:
      _target_: lmgtorch.cli.guard.FolderGuard
    thread_limit:
      _target_: lmgtorch.cli.threads.ThreadLimit
  help:
    app_name: lmgtorch-${hydra.job.config_name}
    footer: |
      docs/configuration.md explains each key. --hydra-help lists Hydra's own options.
