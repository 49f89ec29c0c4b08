"""What all classes of settings share: checking their fields, and naming code. No JAX."""
