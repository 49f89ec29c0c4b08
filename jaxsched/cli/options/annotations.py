"""Annotations that the commands' options share."""

from typing import Annotated, TypeVar

from tyro.conf import arg

T = TypeVar("T")
# For an option whose default is None, which would only confuse in the help.
Unset = Annotated[T, arg(help_behavior_hint="")]
