# jaxsched-sweep/1: the resolved config of this sweep
seed: 0
updates: 4
chunk: 2
validation_graphs: 256
fixed_graphs: 0
graphs: [training_graphs/0.json]
init: null
shards: 1
checkpoint_seconds: 30.0
checkpoints_kept: 2
policy: {mode: dispatch, network: mlp, width: 4, depth: 1, tasks: 8, devices: 4, dtype: float32}
recipe: {graphs: 2, episodes: 4, epochs: 1, minibatch: 16, baseline: graph, optimizer: adam,
  schedule: inverse_time}
ppo: {actor_rate: 0.002, critic_rate: 0.002, clip: 0.2, value_weight: 1.0, entropy_weight: 0.01,
  gamma: 1.0, gae_lambda: 0.97, max_gradient_norm: 1.0, half_life: 150.0}
noise: null
env: {dense_reward: false, normalize_reward: true, max_gaps: 8, transfers: on_finish,
  max_failures: 4}
workloads:
- family: layered
  tasks: [50, 100]
  devices: [3, 8]
  classes: [2, 4]
  heterogeneity: [0.5, 0.9]
  slowdown: 1.0
  communication: [0.4, 2.5]
  depth: [0.4, 1.4]
  degree: [1.0, 3.0]
  weight: 1.0
  sequence: 2048
  chunk: 512
  layers: 2
  heads: 2
  hidden: 1024
- family: [layered, erdos_renyi, fork_join, tree, series_parallel, stencil, cholesky,
    job_shop, flexible_job_shop]
  tasks: [20, 100]
  devices: [2, 8]
  classes: [1, 4]
  heterogeneity: [0.0, 0.9]
  slowdown: [1.0, 4.0]
  communication: [0.05, 10.0]
  depth: [0.7, 1.4]
  degree: [1.0, 3.0]
  weight: 1.0
  sequence: 2048
  chunk: 512
  layers: 2
  heads: 2
  hidden: 1024
sweep:
  axes:
    ppo.clip: [0.2, 0.3]
  samples: 8
  sample_seed: 0
  also: []
  seeds: 1
  halving: 0
  halving_after: 0
  finalists: 1
  test_graphs: 1024
  per_device: 0
  memory_gb: 0.0
