# The third stage of the shipped Dispatch policy: a third device, and wider graphs.
init: shipped
updates: 900
chunk: 100
validation_graphs: 512
shards: 1
policy: {mode: dispatch, tasks: 12, devices: 3}
recipe: {baseline: paired, minibatch: 3072, optimizer: soap, schedule: linear}
ppo: {actor_rate: 2.0e-3, critic_rate: 4.0e-3, gae_lambda: 0.97, entropy_weight: 0.005}
noise: {cv: 0.25, stragglers: 0.5, straggler_factor: 5, failures: 0.1, spread: 0.7}
env: {transfers: either, max_failures: 1}
workloads:
  - {family: layered, weight: 4.5, tasks: [45, 70], devices: [3, 6], classes: [3, 4],
     heterogeneity: [0.5, 0.9], communication: [0.4, 2], depth: [0.6, 1.4]}
  - {family: layered, weight: 3.5, tasks: 100, devices: [5, 8], classes: [2, 4],
     heterogeneity: [0.5, 0.9], communication: [0.4, 2], depth: [0.3, 0.8]}
  - {family: cholesky, weight: 2, tasks: [60, 100], devices: [3, 6], classes: 2,
     heterogeneity: [0.2, 0.9], slowdown: [10, 60], communication: [0.0001, 0.1]}
  - {family: transformer, weight: 0.8, sequence: [256, 3072], devices: [2, 8], classes: [1, 4],
     slowdown: [1, 4], communication: [0.3, 3]}
  - {family: [erdos_renyi, fork_join, tree, series_parallel, workflow, job_shop], weight: 1.5,
     tasks: [10, 100], devices: [2, 8], classes: [1, 4], heterogeneity: [0, 0.9],
     slowdown: [1, 8], communication: [0.01, 5]}
