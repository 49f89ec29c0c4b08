# 4,096 episodes an update, for one GPU or several. Sized by arithmetic: not yet run on a GPU.
updates: 1000
validation_graphs: 2048
policy: {width: 128, depth: 3, tasks: 8, dtype: bfloat16}
recipe: {graphs: 256, minibatch: 16384}
