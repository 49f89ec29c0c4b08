"""The event engine behind Dispatch.

`live.py` has what a scheduler knows of a running graph, and how each event changes that. The
simulator's `clock.py` draws those events, and a `Dispatcher` is told them. Noise, releases, the
shared devices of `sharing.py` and `queues.py` are parts of that one engine, and any go together.
`plain.py` is a quicker path, with equal results, for a problem that has none of them.
"""
