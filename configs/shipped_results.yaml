# The second run of the Plan policy that comes with the package: give it the first, that of
# shipped.yaml, with --init. It trains only the weights that problems without results never use.
updates: 200
chunk: 50
validation_graphs: 64
shards: 1
training_shortlist: [8, 3]
recipe: {graphs: 10, episodes: 8, trained: [results]}
ppo: {actor_rate: 1.0e-2, critic_rate: 4.0e-3, gae_lambda: 0.95, entropy_weight: 0.02}
env: {max_gaps: 3}
workloads:
  - &tight {family: [tree, tree, tree, cholesky, cholesky, layered, workflow], weight: 4,
     tasks: [56, 85], devices: [2, 6], classes: [1, 3], heterogeneity: [0.2, 0.9],
     slowdown: [1, 5], communication: [0.03, 3], memory: [1, 1.6]}
  - {<<: *tight, weight: 2, memory: [1.5, 4]}
  - &model {family: transformer, weight: 1.6, sequence: [1600, 2560], devices: [2, 6],
     classes: [1, 3], slowdown: [1, 4], communication: [0.1, 3], memory: [1, 1.6]}
  - {<<: *model, weight: 0.6, memory: [1.5, 4]}
