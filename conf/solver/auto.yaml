name: auto  # a grid joined to the local law, or that law alone; it tries remedies if an answer fails the check
resolution: null  # nodes or centres along each state axis; null: raised until the residual is small
action_nodes: null  # along each action axis; null: by the number of axes
lookahead: null  # with limits, the steps for which an action is held when planning; null: to suit the grid
tolerance: null  # the residual at which a solve ends, as a share of the largest cost; null: 1e-6, or 1e-3 on a large grid
max_steps: 150
local_law: true  # whether the local law takes over near the target
memory_gb: null  # what each stage may take; null: all that is free
checkpoint_seconds: 30  # a long solve saves its progress this often, for a rerun to resume
