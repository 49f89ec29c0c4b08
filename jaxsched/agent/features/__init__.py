"""What only the graph policy reads. `columns.py` names every number."""
