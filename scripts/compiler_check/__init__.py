"""The parts of `scripts/check_accelerators.py`."""
