# An online policy for jobs that arrive, and should each be done soon: the one that comes with the
# package. It learns on 16 jobs at a time, and carries over to streams of hundreds.
updates: 500
chunk: 250
validation_graphs: 128
shards: 1
objective: mean-completion
policy: {mode: dispatch, tasks: 12, devices: 2, features: [extended, streams]}
recipe: {graphs: 8, episodes: 8}
ppo: {actor_rate: 5.0e-3, critic_rate: 3.0e-3, gae_lambda: 0.96}
noise: {cv: 0.15, spread: 1}
env: {transfers: either, max_failures: 0}
workloads:
  # One pool of cores.
  - &pool {family: [layered, tree, workflow], weight: 3, jobs: 16, tasks: [3, 7], load: [1.2, 5],
     devices: 1, classes: 1, resources: 1, capacity: [64, 2048], needs: [0.1, 0.5], skew: [0, 2]}
  # A few nodes.
  - &nodes {<<: *pool, weight: 1, load: [0.8, 4], devices: [2, 4], classes: [1, 3], slowdown: [1, 8],
     heterogeneity: [0, 0.8], communication: [0.01, 2], capacity: [4, 128], needs: [0.3, 1]}
  # Devices that run one task at a time.
  - &devices {family: [layered, tree, workflow], weight: 1, jobs: 16, tasks: [3, 7], load: [0.8, 3],
     devices: [2, 4], classes: [1, 3], slowdown: [1, 8], heterogeneity: [0, 0.8],
     communication: [0.01, 2]}
mixture:
  # With queues.
  - graphs: 2
    objective: mean-completion
    noise: {cv: 0.3, spread: 1}
    env: {transfers: on_assignment, max_failures: 0, queue: 4}
    workloads: [{<<: *pool, jobs: 10, weight: 1}, {<<: *nodes, jobs: 10}, {<<: *devices, jobs: 10}]
