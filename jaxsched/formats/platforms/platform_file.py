"""The platform file, in YAML or JSON: device classes, their speeds, and the links between them."""

from typing import Any

from jaxsched.formats.files import FilePath, located, read_text
from jaxsched.formats.platforms.hardware import LINK_FIGURES, Hardware, Link, parse_devices
from jaxsched.formats.syntax.values import Record, amount, identifier, parse_json, positive
from jaxsched.problem.errors import InputError, suggestion

_TRAITS = {"speed": positive, "flops": positive, "memory_bandwidth": positive, "overhead": amount}


def read_platform(path: FilePath) -> Hardware:
    with located(path):
        top = Record(parse_yaml(read_text(path)))
        _refuse_unknown_keys(top, "name", "classes", "devices", "links", *LINK_FIGURES)
        hardware = read_hardware(top)
        counts = {}
        for key, entry in top.get("classes", {}, dict).items():
            name = identifier(key, "a class")
            only_count = not isinstance(entry, dict)
            record = Record({"count": entry} if only_count else entry, f"classes.{name}")
            _refuse_unknown_keys(record, "count", *_TRAITS)
            if hardware.devices and "count" in record:
                raise InputError(f"{record.path}: give counts or a list of devices, not both")
            counts[name] = record.get("count", 1)
            hardware.traits[name.lower()] = _figures(record, _TRAITS)
        if counts and not hardware.devices:
            hardware.devices = parse_devices(counts)
        return hardware


def read_hardware(top: Record) -> Hardware:
    """The keys that the platform file and the problem file share."""
    hardware = Hardware.of(*(top.get(key, None) for key in ("devices", *LINK_FIGURES)))
    for link in top.records("links", required=False):
        _refuse_unknown_keys(link, "between", *LINK_FIGURES)
        ends = link.names("between")
        if len(ends) != 2:
            raise InputError(f"{link.place('between')} must list two devices or classes")
        hardware.links.append(Link((ends[0], ends[1]), _figures(link, LINK_FIGURES)))
    return hardware


def parse_yaml(text: str) -> Any:
    import yaml

    try:
        return yaml.safe_load(text)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        if text.lstrip().startswith("{"):  # JSON indented with tabs is not YAML
            return parse_json(text)
        mark = getattr(error, "problem_mark", None)
        place = f"line {mark.line + 1}: " if mark else ""
        cause = getattr(error, "problem", error)
        raise InputError(f"{place}this is not valid YAML ({cause})") from None


def _figures(record: Record, checks: dict[str, Any]) -> dict[str, float]:
    given = (key for key in checks if key in record)
    return {key: checks[key](record.get(key), record.place(key)) for key in given}


def _refuse_unknown_keys(record: Record, *known: str) -> None:
    for key in record.unknown_keys(frozenset(known)):
        raise InputError(f"{record.place(key)} is an unknown key; {suggestion(key, known)}")
