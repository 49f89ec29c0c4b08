updates: 12
chunk: 4
shards: 1
validation_graphs: 8
generator: own_code:fork
objective: own_code:bill
policy: {mode: dispatch, network: own_code:Pairs, actions: all, options: {width: 6}}
recipe: {graphs: 2, episodes: 16, minibatch: 64, optimizer: adamw, baseline: graph, schedule: inverse_time}
ppo: {actor_rate: 0.05, critic_rate: 0.002, entropy_weight: 0.01}
