"""The platform file, in YAML or JSON: device classes, their speeds, and the links between them."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

from jaxsched.formats.files import FilePath, located, read_text
from jaxsched.formats.platforms.capacity import parse_capacity
from jaxsched.formats.platforms.hardware import LINK_FIGURES, Hardware, Link, parse_devices
from jaxsched.formats.syntax.quantities import bandwidth, duration, has_unit
from jaxsched.formats.syntax.values import Record, identifier, not_yaml, parse_json, positive, shown
from jaxsched.problem.errors import InputError, InputWarning, suggestion
from jaxsched.problem.resources import CORES, MEMORY

_TRAITS = {
    "speed": positive,
    "flops": positive,
    "memory_bandwidth": bandwidth,
    "overhead": duration,
}
HARDWARE_KEYS = "devices", *LINK_FIGURES, "capacity"
_DEVICE_KEYS = frozenset({"name", "class", "capacity"})


def read_platform(path: FilePath) -> Hardware:
    """The devices, classes, links and capacities in a platform file."""
    with located(path):
        top = Record(parse_yaml(read_text(path)))
        refuse_unknown_keys(top, "name", "classes", "links", *HARDWARE_KEYS)
        hardware = read_hardware(top)
        for case in unknown_device_keys(top)[:1]:
            warnings.warn(f"{path}: {case}; ignored such keys", InputWarning, stacklevel=4)
        counts = {}
        for key, entry in top.get("classes", {}, dict).items():
            name = identifier(key, "a class")
            only_count = not isinstance(entry, dict)
            record = Record({"count": entry} if only_count else entry, f"classes.{name}")
            refuse_unknown_keys(record, "count", "capacity", *_TRAITS)
            if hardware.devices and "count" in record:
                raise InputError(f"{record.path}: give counts or a list of devices, not both")
            counts[name] = record.get("count", 1)
            hardware.traits[name.lower()] = _figures(record, _TRAITS)
            capacity = parse_capacity(record.get("capacity", None), record.place("capacity"))
            hardware.capacities.by_class[name.lower()] = capacity
        if counts and not hardware.devices:
            hardware.devices = parse_devices(counts)
        return hardware


def read_hardware(top: Record) -> Hardware:
    """The devices, links and capacities under the keys that platform and problem files share."""
    hardware = Hardware.of(*(top.get(key, None) for key in HARDWARE_KEYS))
    for link in top.records("links", required=False):
        refuse_unknown_keys(link, "between", *LINK_FIGURES)
        ends = link.names("between")
        if len(ends) != 2:
            raise InputError(f"{link.place('between')} must list two devices or classes")
        hardware.links.append(Link((ends[0], ends[1]), _figures(link, LINK_FIGURES)))
        hardware.has_units |= has_unit([link.get(key, None) for key in LINK_FIGURES])
    return hardware


def unknown_device_keys(top: Record) -> list[str]:
    """A case for each key of a listed device that has no meaning."""
    listed = top.records("devices") if isinstance(top.get("devices", None), list) else []
    return [
        f"{device.place(key)} is an unknown key{misplaced(key, 'capacity')}"
        for device in listed
        for key in device.unknown_keys(_DEVICE_KEYS)
    ]


def misplaced(key: str, field: str) -> str:
    """The end of a message about a resource's name that stands outside its field."""
    return f" (it belongs inside {field!r})" if key.lower() in (CORES, MEMORY) else ""


def parse_yaml(text: str) -> Any:
    """The value of a YAML or JSON text. Unlike PyYAML, it refuses a repeated key."""
    import yaml

    class Loader(yaml.SafeLoader):
        def compose_mapping_node(self, anchor: Any) -> Any:
            node, seen = super().compose_mapping_node(anchor), set()
            for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
                if key.value in seen:
                    line = key.start_mark.line + 1
                    raise InputError(f"line {line}: the key {shown(key.value)} is repeated")
                seen.add(key.value)
            return node

    try:
        return yaml.load(text, Loader)
    except InputError:
        raise
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        if text.lstrip().startswith("{"):  # JSON indented with tabs is not YAML
            return parse_json(text)
        raise not_yaml(error) from None


def _figures(
    record: Record, checks: Mapping[str, Callable[[object, str], float]]
) -> dict[str, float]:
    given = (key for key in checks if key in record)
    return {key: checks[key](record.get(key), record.place(key)) for key in given}


def refuse_unknown_keys(record: Record, *known: str) -> None:
    """Raise `InputError` for a key that is not `known`, with the nearest one that is."""
    for key in record.unknown_keys(frozenset(known)):
        place = misplaced(key, "capacity") if "capacity" in known else ""
        raise InputError(f"{record.place(key)} is an unknown key{place}; {suggestion(key, known)}")
