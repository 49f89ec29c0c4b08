"""The peak use of each resource, in words."""

from collections.abc import Iterator
from functools import partial

from jaxsched.report.text.formatting import short_amount, shortened
from jaxsched.report.usage import Use, fullest

MOST_RESULTS = 3


def peak_lines(by_resource: dict[str, dict[int, Use]], names: tuple[str, ...]) -> Iterator[str]:
    """For each resource that results take, the fullest device's peak and its largest results."""
    for resource, uses in by_resource.items():
        if any(use.held for use in uses.values()):
            j = fullest(uses)
            yield _line(resource, names[j], uses[j])


def _line(resource: str, device: str, use: Use) -> str:
    amount = partial(short_amount, resource, capacity=use.capacity)
    peak, capacity = amount(use.peak), amount(use.capacity)
    line = f"peak {shortened(resource, 24)}: {peak} of {capacity} on {shortened(device, 32)}"
    results = sorted(use.at_peak, key=lambda each: -each.size[resource])
    named = ", ".join(
        f"{shortened(each.name, 32)} ({amount(each.size[resource])})"
        for each in results[:MOST_RESULTS]
    )
    more = f" and {len(results) - MOST_RESULTS:,} more" if results[MOST_RESULTS:] else ""
    return f"{line}, holding {named}{more}" if results else line
