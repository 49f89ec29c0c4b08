# PPO's numbers: 11 random settings against the defaults, with halving.
updates: 200
sweep:
  axes:
    ppo.actor_rate: {log_uniform: [2.0e-3, 2.0e-2]}
    ppo.critic_rate: {log_uniform: [1.0e-3, 1.0e-2]}
    ppo.entropy_weight: {log_uniform: [2.0e-2, 2.0e-1]}
    ppo.gae_lambda: {uniform: [0.9, 1.0]}
    ppo.clip: {choice: [0.1, 0.2, 0.3]}
  samples: 11
  also: [{}]  # the defaults themselves
  seeds: 2
  halving: 2  # after updates 25, 50 and 100
  finalists: 2
