# The third run of the Dispatch policy that comes with the package: give it the second, that of
# shipped_dispatch_results.yaml, with --init. It trains only the weights that are for queues.
updates: 900
chunk: 900
validation_graphs: 256
shards: 1
policy: {mode: dispatch}
training_shortlist: [8, 3]
recipe: {graphs: 12, episodes: 12, minibatch: 512, trained: [prefetch]}
ppo: {actor_rate: 1.2e-2, critic_rate: 4.0e-3, gae_lambda: 0.95, entropy_weight: 0.01}
noise: &noise {cv: 0.3, stragglers: 0.1, straggler_factor: 4, spread: 0.5}
env: &queues {transfers: on_assignment, max_failures: 0, queue: 4}
workloads:
  - {family: layered, weight: 12, tasks: [40, 64], devices: [3, 6], classes: [2, 4],
     heterogeneity: [0.5, 0.9], communication: [0.5, 2], depth: [0.5, 1.4]}
  - {family: [layered, erdos_renyi, fork_join, tree, series_parallel, stencil],
     weight: 2, tasks: [8, 64], devices: [2, 6], classes: [1, 4], heterogeneity: [0, 0.9],
     slowdown: [1, 8], communication: [0.01, 5]}
  - {family: cholesky, weight: 1, tasks: [20, 64], devices: [3, 6], classes: 2,
     heterogeneity: [0.2, 0.9], slowdown: [4, 60], communication: [0.0001, 1]}
  - {family: [workflow, neural_network], weight: 1, tasks: [30, 64], devices: [2, 6],
     classes: [1, 3], slowdown: [1, 8], communication: [0.1, 3]}
mixture:
  # Larger graphs.
  - graphs: 1
    noise: *noise
    env: *queues
    workloads:
      - {family: layered, weight: 4, tasks: [130, 200], devices: [6, 8], classes: [2, 4],
         heterogeneity: [0.5, 0.9], communication: [0.5, 2], depth: [0.5, 1.4]}
      - {family: cholesky, tasks: [84, 200], devices: [3, 6], classes: 2,
         heterogeneity: [0.2, 0.9], slowdown: [10, 60], communication: [0.0001, 1]}
  # Nodes of a cluster.
  - graphs: 1
    env: {transfers: either, max_failures: 0, queue: 2}
    workloads:
      - {family: [layered, erdos_renyi, fork_join], tasks: [25, 32], devices: [2, 3],
         classes: [1, 2], communication: [0.05, 2], resources: [1, 2], capacity: [8, 64],
         needs: [0.3, 1]}
