"""PyTorch models: modules, which are traced, and `.pt2` files, which are only read."""
