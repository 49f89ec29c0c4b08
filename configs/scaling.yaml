# Three sizes of the default network, for about equal time. scripts/scaling_results.py plots them.
chunk: 40
validation_graphs: 512
policy: {depth: 3, tasks: 8, devices: 2}
recipe: {baseline: paired, optimizer: soap}
ppo: {actor_rate: 8.0e-3, critic_rate: 3.0e-3, entropy_weight: 0.08, half_life: 100}
workloads:
  - {family: layered, weight: 2, tasks: 50, devices: 4, classes: 4}  # as mixed50-v1
  - {family: layered, tasks: 50, devices: 4, classes: 1, communication: [1, 8]}
  - {family: job_shop, tasks: 48, devices: 4}
sweep:
  also:
    - {policy.width: 6, updates: 600}
    - {policy.width: 16, updates: 480}
    - {policy.width: 48, updates: 320}
  seeds: 3
  test_graphs: 512
