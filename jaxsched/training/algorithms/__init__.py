"""Pure `init` and `update` functions. `protocol.py` says what a run asks of them."""
