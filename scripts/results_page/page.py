"""The text of the results page."""

from collections.abc import Iterable
from statistics import mean
from typing import Any

import jaxsched
from results_page.measure import CONTESTED, OURS, RIVALS, WITHOUT_POLICY

Races = dict[str, list[dict[str, Any]]]
NOTICEABLE = 0.002

PAGE = """\
# Results

`python scripts/results.py [DATA]` writes this page from the [named benchmarks](benchmarks.md). The rows of the public
sets need their files in the folder `DATA`; the rest need only a clone. Measured on {machine}.
Each figure is a mean ratio of makespans from one seed; lower is better. No problem here was trained on.
`jaxsched baselines NAME` gives intervals over seeds, and [Noise](noise.md) has the online methods.

## The shipped policy

One greedy pass, on every problem of each benchmark. Ratios are to HEFT, but for the last two columns.

{greedy}

## The search

Up to {problems} problems of each benchmark, evenly spaced, with {seconds:g} s a problem, as ratios to HEFT. The policy's passes start
the search, except on small plain problems, and "no policy" is the same search with `--policy none`. The best method of each row is bold.

{searches}

The policy shortens the search's result on {helps}. It lengthens it on {harms}. Elsewhere the two are
within {noticeable:.1%}. The problems are few, so a difference of under 1% may be chance.

## Every method in equal time

The same problems and seconds.

{races}

![Makespan against time, for every method](images/quality.png)

One greedy pass of the policy beats {seconds:g} s of randomised HEFT on {policy_wins}.

### Where a rival wins

{rivals}
"""


def text(
    greedy: dict[str, list[float]], races: Races, problems: int, seconds: float, machine: str
) -> str:
    means = {
        name: {m: mean(each["traces"][m][-1][1] for each in raced) for m in raced[0]["traces"]}
        for name, raced in races.items()
    }

    def gains(method: str, over: str) -> str:
        rows = ((name, row) for name, row in means.items() if {method, over} <= row.keys())
        return _listed({name: 1 - row[method] / row[over] for name, row in rows})

    wins = [
        f"- `{rival}` beats the search in equal time on {where}."
        for rival in RIVALS
        if (where := gains(rival, "search")) != _listed({})
    ]
    rows = {name: _greedy_row(name, costs) for name, costs in greedy.items()}
    losses = _listed({name: 1 - 1 / row["`policy`"] for name, row in rows.items()})
    searches = (
        {"Benchmark": name, "Problems": len(races[name])}
        | _best_in_bold(row, OURS)
        | {"best known": mean(each["best"] for each in races[name])}
        | {"lower bound": mean(each["bound"] for each in races[name])}
        for name, row in means.items()
    )
    return PAGE.format(
        machine=machine,
        greedy=_table(rows.values()),
        searches=_table(searches),
        races=_table(
            {"Benchmark": name} | _best_in_bold(row, (*RIVALS[1:], *OURS))
            for name, row in means.items()
            if name in CONTESTED
        ),
        helps=gains("search", WITHOUT_POLICY),
        harms=gains(WITHOUT_POLICY, "search"),
        policy_wins=gains("policy", "random-heft"),
        rivals="\n".join([*wins, f"- HEFT beats the greedy policy on {losses}."]),
        problems=problems,
        seconds=seconds,
        noticeable=NOTICEABLE,
    )


def _listed(gains: dict[str, float]) -> str:
    shown = (f"{name} ({gain:.1%})" for name, gain in gains.items() if gain > NOTICEABLE)
    return ", ".join(shown) or "no benchmark"


def _greedy_row(name: str, costs: list[float]) -> dict[str, Any]:
    known = jaxsched.make(name).references
    heft, published = [each.heft for each in known], [each.published for each in known]

    def ratio(values: Iterable[float], units: list[Any]) -> Any:
        return mean(a / b for a, b in zip(values, units, strict=True)) if all(units) else "-"

    return {
        "Benchmark": name,
        "Problems": len(known),
        "`policy`": ratio(costs, heft),
        "best known": ratio((each.best_known for each in known), heft),
        "lower bound": ratio((each.lower_bound for each in known), heft),
        "`heft` over published": ratio(heft, published),
        "`policy` over published": ratio(costs, published),
    }


def _best_in_bold(row: dict[str, float], methods: Iterable[str]) -> dict[str, str]:
    cells = {method: f"{row[method]:.3f}" for method in methods}
    best = min(cells.values(), key=float)
    return {method: f"**{cell}**" if cell == best else cell for method, cell in cells.items()}


def _table(rows: Iterable[dict[str, Any]]) -> str:
    if not (rows := list(rows)):
        return ""
    lines = [rows[0], ["---", *["--:"] * (len(rows[0]) - 1)], *(row.values() for row in rows)]
    cells = ([f"{c:.3f}" if isinstance(c, float) else str(c) for c in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)
