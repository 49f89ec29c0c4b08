"""Task graphs: a reader or a writer for each format, and the way from either to a problem."""
