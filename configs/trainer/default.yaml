accelerator: auto
devices: 1
num_nodes: 1
loaders: 0
