# The default recipe on the one graph of reference.yaml and affinity.yaml, to compare with those.
updates: 100
fixed_graphs: 1
workloads:
  - {family: layered, tasks: 50, devices: 4, classes: 4}
