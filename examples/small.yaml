# A short training on small graphs, for docs/tutorials/sweep.md.
updates: 50
validation_graphs: 64
workloads: [{tasks: 20, devices: 4}]
