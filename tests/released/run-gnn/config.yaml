# jaxsched-run/1: the resolved config of this run
seed: 0
updates: 4
chunk: 2
validation_graphs: 4
fixed_graphs: 0
graphs: []
init: null
shards: 1
checkpoint_seconds: 30.0
checkpoints_kept: 2
policy:
  mode: plan
  network: gnn
  width: 4
  depth: 2
  tasks: 3
  devices: 2
  dtype: float32
  actions: null
  options: {}
  critic: null
  critic_options: {}
  layers: null
  features: null
  branches: []
  direction: null
recipe:
  graphs: 2
  episodes: 4
  epochs: 1
  minibatch: 32
  baseline: graph
  optimizer: adam
  schedule: inverse_time
  optimizer_options: {}
  trained: []
  revisions: 0
ppo: {actor_rate: 0.002, critic_rate: 0.002, clip: 0.2, value_weight: 1.0, entropy_weight: 0.01,
  gamma: 1.0, gae_lambda: 0.97, max_gradient_norm: 1.0, half_life: 150.0}
noise: null
env: {dense_reward: false, normalize_reward: true, max_gaps: 8, transfers: on_finish,
  max_failures: 4}
workloads:
- family: layered
  tasks: 8
  devices: 2
  classes: 4
  heterogeneity: 0.75
  slowdown: 1.0
  communication: 1.0
  depth: [0.7, 1.4]
  degree: [1.0, 3.0]
  weight: 1.0
  sequence: 2048
  chunk: 512
  layers: 2
  heads: 2
  hidden: 1024
  jobs: 1
  load: 1.0
  resources: 1
  capacity: 4
  needs: 0.5
  keeps: 0.0
  skew: 0.0
validation: []
validation_share: 0.0
generator: null
reward: null
objective: null
algorithm: ppo
stream: null
jitter: 0.0
