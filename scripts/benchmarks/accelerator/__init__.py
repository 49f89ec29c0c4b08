"""`scripts/bench.py --accelerator`: check a GPU or a TPU against the CPU, and then measure it."""
