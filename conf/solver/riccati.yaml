name: riccati  # the local law alone, in any dimension
