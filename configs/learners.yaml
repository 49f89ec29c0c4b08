# PPO against imitation, Adam against SOAP, and the encoder against none, on equally many episodes.
updates: 75
validation_graphs: 512
policy: {tasks: 8, devices: 2}
workloads:  # as mixed50-v1
  - {family: layered, tasks: 50, devices: 4, classes: 4}
sweep:
  also:
    - {}
    - {algorithm: imitation, recipe.minibatch: 128}
    - {recipe.optimizer: soap, recipe.baseline: paired, ppo.actor_rate: 6.0e-3}
    - {policy.layers: 0}
  seeds: 3
  test_graphs: 512
