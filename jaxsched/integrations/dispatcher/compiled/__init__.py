"""An online rule that is compiled with JAX, and follows a run that is kept in NumPy.

`program.py`, `engine_state.py` and `bundle.py` import JAX. Unless the caller has chosen to wait,
only a child process imports those.
"""
