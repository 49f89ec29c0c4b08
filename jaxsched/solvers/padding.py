"""The few padded sizes that let many problems share one compilation. It needs no JAX."""


def padded_size(size: int, least: int, factor: int) -> int:
    """The first of `least`, `least * factor`, ... that holds `size`."""
    return least if size <= least else padded_size(size, least * factor, factor)
