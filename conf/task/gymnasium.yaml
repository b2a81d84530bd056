# @package _global_
# Any Gymnasium environment: task=gymnasium task.plant.id=Reacher-v5. Whatever is null is inferred from it.
defaults:
  - override /model: mlp

task:
  state: null
  action: null
  dt: null
  cost: null  # null: learned from the rewards, with the action cost and any goal
  action_cost: null
  goal: null
  plant:
    name: gymnasium
    id: null
    observation: null
    arguments: null
    attributes: null
  trial:
    steps: null
    episodes: null
    seed: 0

offset_free: false  # so that act() gives the controller that was evaluated

data:
  steps: 3000
  rounds: 4
