# An online policy for jobs that arrive at a pool of cores, and should each be done soon.
updates: 300
objective: mean-completion
policy: {mode: dispatch}
workloads:
  - family: [layered, tree, fork_join]
    jobs: [6, 8]
    tasks: [2, 10]
    load: [0.7, 3]
    devices: [1, 2]
    classes: 1
    communication: 0
    resources: 1
    capacity: [16, 128]
    needs: [0.2, 0.8]
