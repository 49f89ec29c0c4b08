"""Turn the configs and checkpoints of earlier releases into today's form."""

from typing import Any

from jaxsched.agent.released import upgraded_architecture, upgraded_weights
from jaxsched.problem import InputError


def upgraded_settings(settings: Any) -> Any:
    """A config that has `recipe.revisions` is of the release whose `gnn` had branches."""
    recipe = settings.get("recipe") if isinstance(settings, dict) else None
    if not isinstance(recipe, dict) or "revisions" not in recipe:
        return settings
    if (recipe := dict(recipe)).pop("revisions"):
        raise InputError(
            "recipe.revisions trained revising passes, which the search no longer makes; "
            "a policy of such a run still loads, and a new run can start from it with --init"
        )
    policy = settings.get("policy")
    if isinstance(policy, dict) and {"network", "mode", "layers"} <= policy.keys():
        settings = settings | {"policy": upgraded_architecture(policy)}
    return settings | {"recipe": recipe}


def upgraded_arrays(wanted: Any, found: Any) -> Any:
    """A checkpoint's nested dicts of arrays, laid out like today's `wanted` ones."""
    import jax

    from jaxsched.training.algorithms import soap

    if not isinstance(wanted, dict):
        return found
    found = found or {}
    if "scorer" in wanted and "pair0" in found:
        found = upgraded_weights(found)
    # Containers that were empty were not stored.
    empty = {name: part for name, part in wanted.items() if not jax.tree.leaves(part)}
    return empty | {name: upgraded_arrays(wanted.get(name), part) for name, part in found.items()}
