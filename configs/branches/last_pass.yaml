# The branch of the shipped Plan policy that revises a schedule, for the search.
init: shipped
updates: 200
chunk: 200
validation_graphs: 128
shards: 1
policy: {tasks: 12, devices: 2}
recipe: {baseline: paired, graphs: 4, revisions: 4, trained: [last_pass], optimizer: soap, schedule: linear}
ppo: {actor_rate: 8.0e-3, critic_rate: 3.0e-3, gae_lambda: 0.95, entropy_weight: 0.01}
workloads:
  - {family: layered, weight: 5, tasks: [80, 100], devices: [4, 8], classes: [2, 4],
     heterogeneity: [0.5, 0.9], communication: [0.4, 2.5], depth: [0.4, 1.4]}
  - {family: [layered, erdos_renyi, fork_join, tree, series_parallel, stencil, workflow],
     weight: 1.5, tasks: [70, 100], devices: [2, 8], classes: [1, 4], heterogeneity: [0, 0.9],
     slowdown: [1, 8], communication: [0.01, 10]}
  - {family: cholesky, weight: 0.7, tasks: 84, devices: [3, 8], classes: 2, slowdown: [4, 50],
     communication: [0.0001, 0.5]}
  - {family: [job_shop, flexible_job_shop], weight: 1.5, tasks: [90, 100], devices: [6, 8]}
