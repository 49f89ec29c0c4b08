# Fine-tune the shipped Plan policy. Give your own graphs with --graphs.
init: shipped
updates: 150
validation_graphs: 64
jitter: 0.4  # varies each graph at every use; set it to 0 with resources or jobs
recipe: {graphs: 6, episodes: 8}
ppo: {actor_rate: 2.0e-3, gae_lambda: 0.99, entropy_weight: 0.01}
