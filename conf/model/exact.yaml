name: exact  # the plant's own equations; no data are collected
