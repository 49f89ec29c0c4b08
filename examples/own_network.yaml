# Trains the graph transformer of own_network.py, which is found beside this file.
updates: 100
chunk: 20
policy:
  network: own_network:GraphTransformer
  options: {width: 32, heads: 2, layers: 1}
recipe: {optimizer: adamw, optimizer_options: {weight_decay: 1.0e-3}}
ppo: {actor_rate: 4.0e-3, entropy_weight: 0.01}
workloads:
  - {family: layered, tasks: [30, 60], devices: [3, 6], classes: [2, 4], communication: [0.5, 2]}
