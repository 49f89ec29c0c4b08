"""The largest numbers in `Params`. A `Dispatcher` rounds to them too, so this needs no JAX."""

# In units of `scale`. Anything longer is as good as never, and sums of it still fit float32.
LONGEST = 1e24
MOST_UNITS = 2**24  # in a capacity, so that sums are exact and far from overflowing
