# The second stage of the shipped Plan policy: larger graphs, and a longer shortlist.
init: shipped
updates: 440
chunk: 220
validation_graphs: 512
shards: 1
policy: {tasks: 14, devices: 3}
recipe: {baseline: paired, minibatch: 2048, schedule: linear, optimizer: soap,
         optimizer_options: {weight_decay: 0.02}}
ppo: {actor_rate: 3.0e-3, critic_rate: 4.0e-3, gae_lambda: 0.97, entropy_weight: 0.035}
workloads:
  - {family: layered, weight: 3, tasks: [45, 70], devices: [3, 6], classes: [3, 4],
     heterogeneity: [0.5, 0.9], communication: [0.5, 2], depth: [0.6, 1.4]}
  - {family: layered, weight: 2.5, tasks: [100, 120], devices: [5, 8], classes: [2, 4],
     heterogeneity: [0.5, 0.9], communication: [0.5, 2], depth: [0.3, 1]}
  - {family: &graphs [layered, erdos_renyi, fork_join, tree, series_parallel, stencil],
     weight: 0.7, tasks: [30, 120], devices: [2, 8], classes: [2, 4], heterogeneity: [0, 0.9],
     slowdown: [1, 8], communication: [0.01, 10]}
  # Identical devices.
  - {family: *graphs, weight: 2.5, tasks: [8, 32], devices: [2, 8], classes: 1,
     communication: [0.1, 15], degree: [0.2, 3]}
  - {family: [layered, workflow], weight: 0.8, tasks: [40, 120], devices: [2, 8], classes: 1,
     communication: [0.001, 1]}
  # Each class has one speed.
  - {family: [layered, fork_join, tree], weight: 0.8, tasks: [30, 120], devices: [3, 8],
     classes: [2, 3], heterogeneity: 0, slowdown: [2, 10], communication: [0.001, 1], depth: [0.2, 1]}
  - {family: workflow, weight: 1.2, tasks: [30, 120], devices: [3, 8], classes: 2,
     heterogeneity: [0, 0.3], slowdown: [1.5, 8], communication: [0.001, 1]}
  - {family: cholesky, weight: 1.8, tasks: [30, 120], devices: [3, 6], classes: 2,
     heterogeneity: [0.2, 0.9], slowdown: [10, 60], communication: [0.0001, 0.1]}
  - {family: job_shop, weight: 2, tasks: [100, 120], devices: [6, 8]}
  - {family: flexible_job_shop, weight: 1, tasks: [56, 120], devices: [4, 8]}
  - {family: neural_network, weight: 1, tasks: [50, 120], devices: [2, 5], classes: 2,
     heterogeneity: [0, 0.5], slowdown: [2, 30], communication: [0.1, 5]}
