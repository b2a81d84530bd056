defaults:
  - outputs
  - _self_
  - model: auto
  - solver: auto
  - task: paper_pendulum  # last, so that a task can set the keys below
  - experiment: null
  - override hydra/job_logging: stdout

alpha: 0.75  # robustness, from 0 to 1, or auto
temperature: null  # null: the task's
min_share: 0.9  # the share of the trial's starts from which the controller must work on its model
memory: true  # whether a built-in model may see the past, if the data show dead time or a hidden state
offset_free: true  # whether the controller estimates a constant load near its target, and cancels it
seed: 0
device: cpu  # where the solver runs, and networks are fitted
vary: null  # the plants to test on, such as {mass:[1,1.5,2]}; null: the task's own
pictures: true  # false saves seconds a run in a large sweep, whose comparison draws its own

auto:  # how alpha=auto chooses
  vary: null  # what the plant may be, such as {actuator_gain:[0.5,2]}; null: task.plausible, or a mild variation of each
  alphas: null  # null: values spaced in log(1 - alpha)
  refits: 3  # models fitted to resampled data
  episodes: 100  # on each plausible plant, at most

model:
  from_run: null  # a finished run's folder, whose model is taken as it is

data:
  steps: 2000  # real steps to collect, in all
  rounds: 1  # after the first, each round collects with the controller so far
  episode_steps: null  # null: a tenth of a round's steps, but 20 to 500
  action_share: 1.0  # the middle part of each action's range that random actions use
  path: null  # a log, a glob or a list of them, to learn from in place of collecting
  from_run: null  # a finished run's folder, whose data are fitted in place of collecting
  held_out: 0.2  # the share at the end of each log that is kept for validation

hydra:
  callbacks:
    folder_guard:
      trains: true
  help:
    header: |
      Learn a model of a task's plant, solve for a controller on it, and try that controller.

        ${hydra.help.app_name} task=gym_pendulum alpha=0.9
        ${hydra.help.app_name} task=disk data.path=log.csv 'export=[c]'
        ${hydra.help.app_name} -m alpha=0,0.5,0.9
