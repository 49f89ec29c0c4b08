# The branch of a shipped policy for the mean completion time. Set policy.mode for Dispatch's.
init: shipped
updates: 160
chunk: 40
validation_graphs: 128
shards: 1
objective: mean-completion
policy: {tasks: 12, devices: 2}
recipe: {baseline: paired, trained: [completion], optimizer: soap, schedule: linear}
ppo: {actor_rate: 8.0e-3, critic_rate: 3.0e-3}
env: {max_gaps: 2}
workloads:
  # One pool of cores.
  - {family: [workflow, workflow, tree, layered], weight: 3, jobs: [10, 12], tasks: [2, 7],
     load: [1.5, 6], devices: 1, resources: 1, capacity: [32, 256], needs: [0.06, 0.5]}
  # Nodes of a cluster.
  - {family: [layered, workflow, fork_join], jobs: [6, 10], tasks: [2, 7], load: [0.7, 3],
     devices: 2, classes: [1, 2], slowdown: [1, 8], communication: [0.01, 1], resources: 1,
     capacity: [4, 128], needs: [0.2, 1]}
