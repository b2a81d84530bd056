name: ensemble  # networks that each predict a mean and a variance; alpha governs how far their disagreement counts
members: 5
hidden: [64, 64]
steps: 2000
batch_size: 128
learning_rate: 0.02
