"""Random problems, drawn inside compiled code, and the named benchmarks."""
