"""Turn what the formats `jaxsched-policy/1` to `/3` say of a policy into today's form.

Their `gnn` could have branches: second scorers that correct the first on one kind of problem. No
setting of today's network gives the same logits, so `branches.py` still plays those.
"""

from typing import Any, Literal

FORMATS = "jaxsched-policy/1", "jaxsched-policy/2", "jaxsched-policy/3"
Branch = Literal["resources", "completion", "last_pass"]
# How many columns each branch reads beside the scorer's. Nothing plays `last_pass` any more.
BRANCH_COLUMNS: dict[Branch, int] = {"resources": 17, "completion": 17, "last_pass": 11}


def upgraded_architecture(stored: dict[str, Any]) -> dict[str, Any]:
    """With the settings written out that those formats left to the network's name."""
    if stored.get("dtype") == "bfloat16":
        stored = stored | {"dtype": "bfloat16_factors"}
    if stored["network"] != "gnn":
        return stored | {"layers": 0, "branches": None}
    layers = 2 * (stored["mode"] == "plan") if stored["layers"] is None else stored["layers"]
    return stored | {
        "features": "extended",
        "layers": layers,
        "rivals": layers > 0,
        "summary": True,
    }
