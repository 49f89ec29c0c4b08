# small.yaml with four settings of two seeds each, for docs/tutorials/sweep.md.
updates: 50
validation_graphs: 64
workloads: [{tasks: 20, devices: 4}]
sweep:
  axes:
    ppo.actor_rate: [3.0e-4, 3.0e-3]
    ppo.entropy_weight: [0.01, 0.1]
  seeds: 2
