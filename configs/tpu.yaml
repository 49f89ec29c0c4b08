# 8,192 episodes an update, shared among all chips. Sized by arithmetic: not yet run on a TPU.
updates: 1000
validation_graphs: 2048
# The encoder is half as wide, and so as wide as a TPU's matrix unit.
policy: {width: 256, depth: 3, layers: 4, dtype: bfloat16}
recipe: {graphs: 1024, episodes: 8, minibatch: 32768, baseline: paired, schedule: linear}
ppo: {actor_rate: 1.0e-3, entropy_weight: 0.08}
