"""Methods that prove their result: CP-SAT, and value iteration on small noisy problems."""
