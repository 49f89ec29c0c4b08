"""Messages, progress and tables, as the commands print them."""
