# The Plan policy that comes with the package: every family of problems, in one run.
updates: 2400
chunk: 2400  # so that the last update is the one that is kept
validation_graphs: 192
shards: 1
policy: {width: 64, tasks: 32, devices: 3, features: extended, direction: auto}
training_shortlist: [8, 2]
recipe: {graphs: 20, episodes: 8, minibatch: 1024, optimizer_options: {weight_decay: 0.02}}
ppo: {actor_rate: 6.0e-3, critic_rate: 4.0e-3, gae_lambda: 0.97, entropy_weight: 0.08}
workloads:
  - {family: layered, weight: 5, tasks: [45, 70], devices: [3, 8], classes: [2, 4],
     heterogeneity: [0.5, 0.9], communication: [0.4, 2.5], depth: [0.3, 1.4]}
  - {family: &graphs [layered, erdos_renyi, fork_join, tree, series_parallel, stencil],
     weight: 0.8, tasks: [30, 84], devices: [2, 8], classes: [2, 4], heterogeneity: [0, 0.9],
     slowdown: [1, 8], communication: [0.01, 10]}
  # Identical devices.
  - {family: *graphs, weight: 3, tasks: [8, 36], devices: [2, 8], classes: 1,
     communication: [0.1, 15], degree: [0.2, 3]}
  - {family: [layered, workflow, workflow], weight: 1.5, tasks: [25, 84], devices: [4, 8],
     classes: 1, communication: [0.001, 1]}
  # Each class has one speed.
  - {family: [workflow, layered, fork_join], weight: 1, tasks: [30, 84], devices: [3, 8],
     classes: 2, heterogeneity: 0, slowdown: [1.5, 8], communication: [0.001, 1]}
  - {family: cholesky, weight: 1.2, tasks: [20, 84], devices: [3, 6], classes: 2,
     heterogeneity: [0.2, 0.9], slowdown: [4, 60], communication: [0.0001, 0.3]}
  - {family: job_shop, weight: 1.5, tasks: [64, 84], devices: [5, 8]}
  - {family: flexible_job_shop, weight: 1, tasks: [56, 84], devices: [4, 8]}
  - {family: transformer, weight: 0.8, sequence: [512, 2048], devices: [2, 6], classes: [1, 3],
     slowdown: [1, 4], communication: [0.3, 3]}
  - {family: [workflow, neural_network], weight: 0.7, tasks: [40, 84], devices: [2, 8],
     classes: [1, 3], heterogeneity: [0, 0.8], slowdown: [1, 30], communication: [0.01, 5]}
  # Models on a CPU and a few accelerators.
  - {family: neural_network, weight: 1.2, tasks: [40, 84], devices: [2, 5], classes: 2,
     heterogeneity: [0, 0.5], slowdown: [2, 30], communication: [0.1, 5]}
mixture:
  # Larger graphs.
  - graphs: 4
    workloads:
      - {family: layered, weight: 2, tasks: [130, 220], devices: [6, 8], classes: [2, 4],
         heterogeneity: [0.5, 0.9], communication: [0.5, 2], depth: [0.4, 1.4]}
      - {family: cholesky, weight: 0.8, tasks: [120, 220], devices: [3, 6], classes: 2,
         heterogeneity: [0.2, 0.9], slowdown: [4, 60], communication: [0.0001, 0.1]}
      - {family: workflow, weight: 0.7, tasks: [100, 220], devices: [6, 8], classes: 1,
         communication: [0.001, 1]}
      - {family: job_shop, weight: 1.3, tasks: [96, 160], devices: 8}
  # Nodes of a cluster.
  - graphs: 2
    env: {max_gaps: 2}
    workloads:
      - {family: [layered, erdos_renyi, fork_join, tree], tasks: [40, 56], devices: [2, 3],
         classes: [1, 3], communication: [0.05, 2], resources: [1, 2], capacity: [8, 64],
         needs: [0.4, 1], keeps: [0, 0.8]}
  # Projects: one pool of several resources.
  - graphs: 3
    env: {max_gaps: 3}
    workloads:
      - {family: [layered, erdos_renyi], tasks: [50, 110], devices: 1, heterogeneity: 0,
         degree: [1, 2], depth: [0.5, 1.2], resources: [1, 4], capacity: [10, 50],
         needs: [0.15, 0.8]}
  # Batches of jobs of very different lengths on one pool of cores.
  - graphs: 2
    env: {max_gaps: 4}
    workloads:
      - {family: workflow, jobs: [10, 14], tasks: [3, 12], load: 1.0e+6, devices: 1, resources: 1,
         capacity: [64, 256], needs: [0.15, 0.6], skew: [0, 3]}
  # Jobs that arrive, and should each be done soon.
  - graphs: 2
    objective: mean-completion
    env: {max_gaps: 2}
    workloads:
      - {family: [workflow, tree, layered], jobs: [8, 10], tasks: [2, 8], load: [1.5, 6],
         devices: 1, resources: 1, capacity: [32, 256], needs: [0.06, 0.5]}
      - {family: [layered, tree, fork_join], jobs: [6, 10], tasks: [2, 8], load: [0.7, 3],
         devices: 2, classes: [1, 2], slowdown: [1, 8], communication: [0.01, 1], resources: 1,
         capacity: [4, 128], needs: [0.2, 1]}
