"""The rules of the three action spaces, each behind the protocol `Dynamics`."""
