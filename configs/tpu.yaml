# 8,192 episodes an update, shared among all chips. Sized by arithmetic: not yet run on a TPU.
updates: 1000
validation_graphs: 2048
# The rivals' messages are half as wide, and so as wide as a TPU's matrix unit.
policy: {width: 256, depth: 3, tasks: 8, dtype: bfloat16}
recipe: {graphs: 512, minibatch: 32768}
ppo: {actor_rate: 4.0e-3}
