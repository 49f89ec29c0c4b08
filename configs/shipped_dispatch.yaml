# The Dispatch policy that comes with the package, without its branches: every kind of noise.
updates: 3000
chunk: 250
validation_graphs: 1024
shards: 1
policy: {mode: dispatch, width: 48, tasks: 12, devices: 2}
recipe: {baseline: paired, minibatch: 1024, optimizer: soap, schedule: linear}
ppo: {actor_rate: 5.0e-3, critic_rate: 3.0e-3, gae_lambda: 0.96, entropy_weight: 0.015}
noise: {cv: 0.35, stragglers: 0.35, straggler_factor: 4, failures: 0.2, spread: 1}
env: {transfers: either, max_failures: 2}
workloads:
  - {family: layered, weight: 5, tasks: [45, 70], devices: [3, 8], classes: [2, 4],
     heterogeneity: [0.5, 0.9], communication: [0.4, 2.5], depth: [0.3, 1.4]}
  - {family: &graphs [layered, erdos_renyi, fork_join, tree, series_parallel, stencil],
     weight: 1.2, tasks: [8, 70], devices: [2, 8], classes: [2, 4], heterogeneity: [0, 0.9],
     slowdown: [1, 8], communication: [0.01, 5]}
  # Identical devices.
  - {family: *graphs, weight: 1, tasks: [8, 70], devices: [2, 8], classes: 1,
     communication: [0.01, 5], degree: [0.2, 3]}
  - {family: cholesky, weight: 1.5, tasks: [45, 70], devices: [3, 8], classes: 2,
     slowdown: [4, 50], communication: [0.0001, 0.5]}
  - {family: transformer, weight: 1, sequence: [256, 2048], devices: [2, 8], classes: [1, 4],
     slowdown: [1, 4], communication: [0.3, 3]}
  - {family: [job_shop, flexible_job_shop], weight: 0.7, tasks: [40, 70], devices: [4, 8]}
  - {family: [workflow, neural_network], weight: 1, tasks: [30, 70], devices: [2, 8],
     classes: [1, 3], heterogeneity: [0, 0.8], slowdown: [1, 30], communication: [0.01, 5]}
