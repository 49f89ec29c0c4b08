# Fine-tune the shipped Plan policy. Give your own graphs with --graphs.
init: shipped
updates: 150
recipe: {graphs: 4, episodes: 12, baseline: paired, optimizer: soap, schedule: linear}
ppo: {actor_rate: 2.0e-3, critic_rate: 4.0e-3, gae_lambda: 0.99}
