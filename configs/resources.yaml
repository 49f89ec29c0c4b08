# A Plan policy for tasks that share devices: nodes with cores and memory, and projects.
updates: 300
policy: {mode: plan}
workloads:
  # Nodes of a cluster. What tasks keep fills up to 80% of the memory.
  - family: [layered, erdos_renyi, fork_join, tree, series_parallel]
    tasks: [30, 60]
    devices: [2, 4]
    classes: [1, 3]
    communication: [0.05, 2]
    resources: [1, 2]
    capacity: [8, 64]
    needs: [0.4, 1]
    keeps: [0, 0.8]
  # Projects: one pool of several resources.
  - family: [layered, erdos_renyi]
    tasks: [30, 60]
    devices: 1
    heterogeneity: 0
    degree: [1, 2]
    resources: [1, 4]
    capacity: [10, 50]
    needs: [0.25, 0.8]
