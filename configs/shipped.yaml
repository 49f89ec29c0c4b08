# The Plan policy that comes with the package, without its branches: every family of plain problems.
updates: 1300
chunk: 260
validation_graphs: 512
shards: 1
policy: {width: 48, depth: 3, tasks: 10, devices: 2, direction: auto}
recipe: {baseline: paired, minibatch: 1024, schedule: linear, optimizer: soap,
         optimizer_options: {weight_decay: 0.02}}
ppo: {actor_rate: 7.0e-3, critic_rate: 4.0e-3, gae_lambda: 0.96, entropy_weight: 0.08}
workloads:
  - {family: layered, weight: 5.5, tasks: [45, 70], devices: [3, 8], classes: [2, 4],
     heterogeneity: [0.5, 0.9], communication: [0.4, 2.5], depth: [0.3, 1.4]}
  - {family: [layered, erdos_renyi, fork_join, tree, series_parallel, stencil],
     weight: 1, tasks: [30, 84], devices: [2, 8], classes: [2, 4], heterogeneity: [0, 0.9],
     slowdown: [1, 8], communication: [0.01, 10]}
  # Identical devices.
  - {family: [layered, erdos_renyi, fork_join, tree, series_parallel, stencil],
     weight: 2.5, tasks: [8, 40], devices: [2, 8], classes: 1, communication: [0.1, 15],
     degree: [0.2, 3]}
  - {family: [layered, workflow], weight: 0.8, tasks: [40, 84], devices: [2, 8], classes: 1,
     communication: [0.001, 1]}
  # Each class has one speed.
  - {family: [workflow, layered, fork_join], weight: 1.2, tasks: [30, 84], devices: [3, 8],
     classes: 2, heterogeneity: 0, slowdown: [1.5, 8], communication: [0.001, 1]}
  - {family: cholesky, weight: 1, tasks: 84, devices: [3, 8], classes: 2, slowdown: [4, 50],
     communication: [0.0001, 0.5]}
  - {family: cholesky, weight: 0.4, tasks: [20, 70], devices: [3, 6], classes: 2,
     slowdown: [4, 50], communication: [0.0001, 0.5]}
  - {family: job_shop, weight: 2, tasks: [64, 84], devices: [5, 8]}
  - {family: flexible_job_shop, weight: 1, tasks: [56, 84], devices: [4, 8]}
  - {family: [workflow, neural_network], weight: 1, tasks: [40, 84], devices: [2, 8],
     classes: [1, 3], heterogeneity: [0, 0.8], slowdown: [1, 30], communication: [0.01, 5]}
  # Models on a CPU and a few accelerators.
  - {family: neural_network, weight: 1.2, tasks: [40, 84], devices: [2, 5], classes: 2,
     heterogeneity: [0, 0.5], slowdown: [2, 30], communication: [0.1, 5]}
