"""CSV and TSV tables with a row for each task."""
