# The branch of the shipped Plan policy for tasks that share devices.
init: shipped
updates: 240
chunk: 120
shards: 1
policy: {tasks: 18, devices: 2}
recipe: {baseline: paired, minibatch: 1024, trained: [resources], optimizer: soap, schedule: linear}
ppo: {actor_rate: 7.0e-3, critic_rate: 4.0e-3, entropy_weight: 0.02}
env: {max_gaps: 2}
workloads:
  # Nodes of a cluster.
  - {family: [layered, erdos_renyi, fork_join, tree], tasks: [45, 60], devices: [2, 3],
     classes: [1, 3], communication: [0.05, 2], resources: [1, 2], capacity: [8, 64],
     needs: [0.4, 1]}
  # Projects: one pool of several resources.
  - {family: [layered, erdos_renyi], weight: 2.5, tasks: [60, 90], devices: 1, heterogeneity: 0,
     degree: [1, 2], depth: [0.5, 1.2], resources: [1, 4], capacity: [10, 50], needs: [0.15, 0.8]}
  # Batches of small tasks on one pool of cores, where the longest path often decides.
  - {family: [workflow, tree, erdos_renyi], weight: 1.5, tasks: 90, devices: 1, degree: [0.5, 1],
     resources: 1, capacity: [64, 256], needs: [0.1, 0.6], skew: [1, 6]}
