# The third run of the Dispatch policy that comes with the package: give it the second, that of
# shipped_dispatch_results.yaml, with --init. It trains only the weights that are for queues.
updates: 640
chunk: 80
validation_graphs: 512
shards: 1
policy: {mode: dispatch}
training_shortlist: [8, 3]
recipe: {graphs: 10, episodes: 12, minibatch: 1024, trained: [prefetch]}
ppo: {actor_rate: 7.0e-3, critic_rate: 3.0e-3, gae_lambda: 0.96, entropy_weight: 0.015}
noise: &noise {cv: 0.3, stragglers: 0.2, straggler_factor: 4, failures: 0.1, spread: 0.7}
env: &queues {transfers: on_assignment, max_failures: 1, queue: 4}
workloads:
  - {family: layered, weight: 6, tasks: [45, 70], devices: [3, 8], classes: [2, 4],
     heterogeneity: [0.5, 0.9], communication: [0.4, 2.5], depth: [0.3, 1.4]}
  - {family: &graphs [layered, erdos_renyi, fork_join, tree, series_parallel, stencil],
     weight: 1.5, tasks: [8, 70], devices: [2, 8], classes: [1, 4], heterogeneity: [0, 0.9],
     slowdown: [1, 8], communication: [0.01, 5]}
  - {family: cholesky, weight: 1, tasks: [20, 70], devices: [3, 6], classes: 2,
     heterogeneity: [0.2, 0.9], slowdown: [4, 60], communication: [0.0001, 1]}
  - {family: [transformer, workflow, neural_network], weight: 1, sequence: [256, 2048], tasks: [30, 70],
     devices: [2, 8], classes: [1, 3], slowdown: [1, 8], communication: [0.1, 3]}
mixture:
  # Larger graphs.
  - graphs: 2
    noise: *noise
    env: *queues
    workloads:
      - {family: layered, weight: 3, tasks: [100, 140], devices: [5, 8], classes: [2, 4],
         heterogeneity: [0.5, 0.9], communication: [0.4, 2], depth: [0.4, 1.2]}
      - {family: cholesky, tasks: [84, 140], devices: [3, 6], classes: 2,
         heterogeneity: [0.2, 0.9], slowdown: [10, 60], communication: [0.0001, 1]}
  # Nodes of a cluster.
  - graphs: 1
    env: {transfers: either, max_failures: 0, queue: 2}
    workloads:
      - {family: [layered, erdos_renyi, fork_join], tasks: [25, 32], devices: [2, 3],
         classes: [1, 2], communication: [0.05, 2], resources: [1, 2], capacity: [8, 64],
         needs: [0.3, 1]}
