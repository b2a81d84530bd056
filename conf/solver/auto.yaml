name: auto  # multilinear for actions with limits, spline for Gaussian ones
resolution: null  # nodes or centres along each state axis; null: raised until the answer is accurate
action_nodes: null  # along each action axis; null: by the number of axes
lookahead: null  # with limits, the steps for which an action is held when planning; null: to suit the grid
max_steps: 150
memory_gb: null  # what the solve may take; null: all that is free
checkpoint_seconds: 30  # a long solve saves its progress this often, for a rerun to resume
