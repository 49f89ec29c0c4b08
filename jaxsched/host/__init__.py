"""The model's rules in NumPy and float64, which every method on the host builds on.

`timeline` finds the earliest start of a task in a schedule that is built ahead of time, and
`timing` times a finished one. `events` plays a run forward. `room` says what devices hold and
reserve, `packing` finds the first reservations, and `links` shares out the bandwidth.
Results take room in `holdings` ahead of time and in `live_results` during a run, and `lookahead`
keeps both from dead ends.
"""
