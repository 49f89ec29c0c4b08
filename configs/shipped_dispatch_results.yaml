# The second run of the Dispatch policy that comes with the package: give it the first, that of
# shipped_dispatch.yaml, with --init. It trains only the weights that are for results.
updates: 150
chunk: 50
validation_graphs: 64
shards: 1
policy: {mode: dispatch}
training_shortlist: [8, 3]
recipe: {graphs: 10, episodes: 8, trained: [results]}
ppo: {actor_rate: 1.0e-2, critic_rate: 3.0e-3, gae_lambda: 0.95, entropy_weight: 0.01}
env: {transfers: either}
workloads:
  - &tight {family: [tree, tree, cholesky, cholesky, layered], weight: 4, tasks: [50, 68],
     devices: [2, 5], classes: [1, 3], heterogeneity: [0.2, 0.9], slowdown: [1, 5],
     communication: [0.03, 3], memory: [1, 1.6]}
  - {<<: *tight, weight: 2, memory: [1.5, 4]}
  - &model {family: transformer, weight: 1.6, sequence: [1200, 2048], devices: [2, 5],
     classes: [1, 3], slowdown: [1, 4], communication: [0.1, 3], memory: [1, 1.6]}
  - {<<: *model, weight: 0.6, memory: [1.5, 4]}
