name: nrbf
centres: null  # null: chosen on held-out data
