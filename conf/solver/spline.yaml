name: spline
resolution: null  # nodes along each state axis; null: raised until the answer is accurate
max_steps: 150
