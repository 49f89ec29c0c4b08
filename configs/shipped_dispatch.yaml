# The Dispatch policy that comes with the package: every kind of noise and of problem, in one run.
updates: 1100
chunk: 550
validation_graphs: 256
shards: 1
policy: {mode: dispatch, width: 64, tasks: 12, devices: 3, features: extended}
training_shortlist: [8, 3]
recipe: {graphs: 12, episodes: 12, minibatch: 1024}
ppo: {actor_rate: 5.0e-3, critic_rate: 3.0e-3, gae_lambda: 0.96, entropy_weight: 0.02}
noise: {cv: 0.35, stragglers: 0.4, straggler_factor: 4, failures: 0.2, spread: 1}
env: &either {transfers: either, max_failures: 2}
workloads:
  - {family: layered, weight: 5, tasks: [45, 70], devices: [3, 8], classes: [2, 4],
     heterogeneity: [0.5, 0.9], communication: [0.4, 2.5], depth: [0.3, 1.4]}
  - {family: &graphs [layered, erdos_renyi, fork_join, tree, series_parallel, stencil],
     weight: 1.2, tasks: [8, 70], devices: [2, 8], classes: [2, 4], heterogeneity: [0, 0.9],
     slowdown: [1, 8], communication: [0.01, 5]}
  # Identical devices.
  - {family: *graphs, weight: 1, tasks: [8, 70], devices: [2, 8], classes: 1,
     communication: [0.01, 5], degree: [0.2, 3]}
  - {family: cholesky, weight: 2, tasks: [20, 70], devices: [3, 6], classes: 2,
     heterogeneity: [0.2, 0.9], slowdown: [4, 60], communication: [0.0001, 0.3]}
  - {family: transformer, weight: 1.2, sequence: [256, 2048], devices: [2, 8], classes: [1, 4],
     slowdown: [1, 4], communication: [0.3, 3]}
  - {family: [job_shop, flexible_job_shop], weight: 0.6, tasks: [40, 70], devices: [4, 8]}
  - {family: [workflow, neural_network], weight: 0.8, tasks: [30, 70], devices: [2, 8],
     classes: [1, 3], heterogeneity: [0, 0.8], slowdown: [1, 30], communication: [0.01, 5]}
mixture:
  # Larger graphs, with more stragglers.
  - graphs: 3
    noise: {cv: 0.3, stragglers: 0.5, straggler_factor: 5, failures: 0.15, spread: 0.7}
    env: *either
    workloads:
      - {family: layered, weight: 2, tasks: [100, 170], devices: [5, 8], classes: [2, 4],
         heterogeneity: [0.5, 0.9], communication: [0.4, 2], depth: [0.4, 1.2]}
      - {family: cholesky, weight: 2.2, tasks: [84, 170], devices: [3, 6], classes: 2,
         heterogeneity: [0.2, 0.9], slowdown: [10, 60], communication: [0.0001, 0.1]}
      - {family: transformer, weight: 0.8, sequence: [2048, 4608], devices: [3, 6],
         classes: [1, 3], slowdown: [1, 4], communication: [0.3, 3]}
  # Nodes of a cluster, and projects.
  - graphs: 2
    workloads:
      - {family: [layered, erdos_renyi, fork_join], tasks: [25, 40], devices: [1, 3],
         classes: [1, 2], communication: [0.05, 2], resources: [1, 2], capacity: [8, 64],
         needs: [0.3, 1]}
  # Jobs that arrive, and should each be done soon.
  - graphs: 2
    objective: mean-completion
    workloads:
      - {family: [workflow, workflow, tree, layered], weight: 2, jobs: [8, 10], tasks: [2, 7],
         load: [1.5, 6], devices: 1, resources: 1, capacity: [32, 256], needs: [0.06, 0.5]}
      - {family: [layered, tree, fork_join], jobs: [6, 10], tasks: [2, 7], load: [0.7, 3],
         devices: 2, classes: [1, 2], slowdown: [1, 8], communication: [0.01, 1], resources: 1,
         capacity: [4, 128], needs: [0.2, 1]}
