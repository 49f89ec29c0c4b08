"""Named benchmarks: their catalogue, their test problems and their reference values."""
