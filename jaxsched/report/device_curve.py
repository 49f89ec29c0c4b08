"""An objective against the number of devices."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from jaxsched.problem import Schedule
from jaxsched.report.text.formatting import aligned, counted, number, printable

ROUNDING = 1e-12  # a sum of times may pass a deadline by this share
BAR = 24


class Point(NamedTuple):
    """One number of devices.

    Attributes:
        schedule: None if there is none, and `reason` then says why.
        lower_bound: on the objective.
        contended: the objective on shared links, where the schedule ignores them and a quick
            replay finds it over 10% longer.
    """

    devices: int
    schedule: Schedule | None
    lower_bound: float | None = None
    reason: str | None = None
    contended: float | None = None

    def meets(self, deadline: float) -> bool:
        return self.schedule is not None and self.schedule.cost() <= deadline * (1 + ROUNDING)


@dataclass(frozen=True, eq=False)
class DeviceCurve:
    """Schedules of one graph on several numbers of devices.

    Attributes:
        points: by rising number.
        device_class: what is counted, if not all devices.
        interrupted: whether Ctrl-C left numbers untried.
    """

    points: tuple[Point, ...]
    objective: str = "makespan"
    deadline: float | None = None
    device_class: str | None = None
    interrupted: bool = False

    @property
    def fewest(self) -> Point | None:
        """The first point that meets the deadline."""
        deadline = self.deadline
        return next((p for p in self.points if deadline is not None and p.meets(deadline)), None)

    @property
    def noun(self) -> str:
        return f"{printable(self.device_class)} device" if self.device_class else "device"

    @property
    def measure(self) -> str:
        return self.objective.replace("-", " ")

    def rows(self) -> list[dict[str, Any]]:
        return [
            {
                "devices": point.devices,
                "makespan": point.schedule and point.schedule.makespan,
                "mean_completion": point.schedule and point.schedule.mean_completion,
                "lower_bound": point.lower_bound,
                "contended": point.contended,
                "reason": point.reason,
            }
            for point in self.points
        ]

    def as_dict(self) -> dict[str, Any]:
        return {
            "objective": self.objective,
            "device_class": self.device_class,
            "deadline": self.deadline,
            "fewest_devices": self.fewest and self.fewest.devices,
            "curve": self.rows(),
        }

    def as_csv(self) -> str:
        """Numbers only, so that no name in a reason can be taken for a formula."""
        text, columns = io.StringIO(), list(self.rows()[0])[:-1]
        writer = csv.DictWriter(text, columns, extrasaction="ignore", lineterminator="\n")
        writer.writeheader()
        writer.writerows(self.rows())
        return text.getvalue()

    def lines(self) -> Iterator[str]:
        costs = [point.schedule.cost() for point in self.points if point.schedule]
        head = f"{self.noun}s", self.measure, "lower bound", "contended", "speed-up", ""
        rows: list[tuple[str, ...]] = [head]
        for devices, schedule, bound, reason, contended in self.points:
            cost = schedule.cost() if schedule else None
            figures = ("" if x is None else number(x) for x in (cost, bound, contended))
            ratio = f"{costs[0] / cost:.2f}" if cost else ""
            bar = "━" * round(BAR * cost / max(costs)) if cost else printable(reason or "")
            rows.append((f"{devices:,}", *figures, ratio, bar))
        contends = any(point.contended for point in self.points)
        kept = [0, 1, 2, *[3] * contends, 4, 5]
        yield from aligned([[row[i] for i in kept] for row in rows], ">" * (len(kept) - 1) + "<")
        if verdict := self.verdict():
            yield from ("", verdict)
        if contends:
            yield "contended: if transfers share links; --contention plans for that"

    def verdict(self) -> str | None:
        if self.deadline is None:
            return None
        goal, fewest, last = (
            f"the deadline of {number(self.deadline)}",
            self.fewest,
            self.points[-1],
        )
        if fewest is None:
            proof = "; no schedule can" * self._ruled_out(last)
            return f"up to {counted(last.devices, self.noun)}, none meets {goal}{proof}"
        verdict = f"the fewest found to meet {goal}: {counted(fewest.devices, self.noun)}"
        if fewest.contended is not None and fewest.contended > self.deadline:
            return f"{verdict}; but not if transfers share links"
        below = [point for point in self.points if point.devices == fewest.devices - 1]
        if below and self._ruled_out(below[0]):
            return f"{verdict}; no schedule on fewer can"
        if fewest is self.points[0] and fewest.devices > 1:
            return f"{verdict}; fewer were not tried"
        return verdict

    def _ruled_out(self, point: Point) -> bool:
        bound = point.lower_bound
        return bound is not None and bound > (self.deadline or 0) * (1 + ROUNDING)

    def _repr_svg_(self) -> str:
        from jaxsched.report.plots.device_chart import device_chart

        return device_chart(self, "svg", "").decode()
