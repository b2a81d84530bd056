_target_: network.Residual
width: 32
training: {steps: 1000, batch_size: 256, learning_rate: 0.01}
