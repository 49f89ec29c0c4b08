"""The parts of `scripts/tpu.py`."""
