name: auto  # for a log, the kind that predicts its held-out end best; for a plant, nrbf
centres: null  # of nrbf; null: chosen on held-out data
