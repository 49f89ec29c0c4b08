"""What several formats share: numbers, units, delimited text and XML."""
