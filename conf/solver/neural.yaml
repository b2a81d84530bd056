name: neural  # networks for v and the policy, for up to about twelve states
max_steps: 2400  # of one attempt
stop_early: true  # once the policy no longer improves in the check
inherits: true  # whether it starts from the networks of the last round of learning
attempts: 2  # each from new random weights, until one passes the check
horizon: null  # the steps over which costs count; null: to suit the plant
local_law: true  # whether the local law takes over near the target
memory_gb: null  # what each stage may take; null: all that is free
checkpoint_seconds: 30  # a long solve saves its progress this often, for a rerun to resume
