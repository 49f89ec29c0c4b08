# The third stage of the shipped Plan policy: a longer shortlist, and more graphs like real ones.
init: shipped
updates: 2200
chunk: 100
validation_graphs: 1024
shards: 1
policy: {tasks: 16, devices: 3}
recipe: {baseline: paired, minibatch: 3072, schedule: linear, optimizer: soap,
         optimizer_options: {weight_decay: 0.01}}
ppo: {actor_rate: 2.5e-3, critic_rate: 4.0e-3, gae_lambda: 0.97, entropy_weight: 0.004}
workloads:
  - {family: layered, weight: 3, tasks: [45, 70], devices: [3, 6], classes: [3, 4],
     heterogeneity: [0.5, 0.9], communication: [0.5, 2], depth: [0.6, 1.4]}
  - {family: layered, weight: 2, tasks: 100, devices: [5, 10], classes: [2, 4],
     heterogeneity: [0.5, 0.9], communication: [0.5, 2], depth: [0.3, 0.9]}
  - {family: &graphs [layered, erdos_renyi, fork_join, tree, series_parallel, stencil],
     weight: 0.7, tasks: [30, 100], devices: [2, 8], classes: [2, 4], heterogeneity: [0, 0.9],
     slowdown: [1, 8], communication: [0.01, 10]}
  # Identical devices.
  - {family: *graphs, weight: 1.8, tasks: [8, 40], devices: [2, 8], classes: 1,
     communication: [0.1, 15], degree: [0.2, 3]}
  - {family: [layered, workflow, workflow], weight: 1, tasks: [25, 100], devices: [3, 8], classes: 1,
     communication: [0.001, 1]}
  # Each class has one speed.
  - {family: [layered, fork_join, tree], weight: 1.2, tasks: [20, 100], devices: [4, 10],
     classes: [2, 3], heterogeneity: 0, slowdown: [3, 20], communication: [0.001, 0.5], depth: [0.15, 0.8]}
  - {family: workflow, weight: 2, tasks: [25, 100], devices: [4, 10], classes: 2,
     heterogeneity: 0, slowdown: [1.5, 10], communication: [0.001, 0.5]}
  - {family: cholesky, weight: 1.2, tasks: [35, 100], devices: [3, 6], classes: 2,
     heterogeneity: [0.2, 0.9], slowdown: [10, 60], communication: [0.0001, 0.1]}
  - {family: job_shop, weight: 2.5, tasks: 100, devices: [6, 10]}
  - {family: flexible_job_shop, weight: 1.3, tasks: [70, 100], devices: [4, 10]}
  # Models on a CPU and a few accelerators, whose tensors may take long to move.
  - {family: neural_network, weight: 1.8, tasks: [60, 100], devices: [2, 5], classes: 2,
     heterogeneity: [0, 0.9], slowdown: [2, 50], communication: [0.2, 10]}
