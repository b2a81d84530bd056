name: mlp
hidden: [64, 64]
steps: 2000
batch_size: 256
learning_rate: 0.02
