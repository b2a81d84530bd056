name: list  # several models as the members of one
members: [{name: nrbf}, {name: mlp}]
