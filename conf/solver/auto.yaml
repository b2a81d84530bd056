name: auto  # multilinear for actions with limits, spline for Gaussian ones
resolution: null  # nodes or centres along each state axis; null: raised until the answer is accurate
action_nodes: null  # along each action axis; null: by the number of axes
max_steps: 150
