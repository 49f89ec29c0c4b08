# 4,096 episodes an update, for one GPU or several. Sized by arithmetic: not yet run on a GPU.
# In the scaling plot, a wider network gains more from each decision, and goes on gaining.
updates: 1000
validation_graphs: 2048
policy: {width: 128, depth: 3, layers: 3, dtype: bfloat16}
recipe: {graphs: 512, episodes: 8, minibatch: 16384, baseline: paired, schedule: linear}
ppo: {entropy_weight: 0.08}
