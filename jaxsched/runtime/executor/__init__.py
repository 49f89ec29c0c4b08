"""Instructions, and the threads and memories that carry them out."""
