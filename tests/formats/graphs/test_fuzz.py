"""Damaged files soon load or raise `InputError`. FUZZ_ROUNDS sets how many are tried."""

import json
import os
import random
import re
import runpy
import time
from pathlib import Path

import pytest

import jaxsched
from jaxsched.formats import FORMATS
from jaxsched.formats.graphs import pegasus_yaml

pytestmark = pytest.mark.filterwarnings("ignore::jaxsched.InputWarning")

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 250))
EXAMPLES = Path(__file__).parents[3] / "examples/graphs"
PIECES = [
    *"\"'\\,;:|\t\n\r #-.()[]{}<>&*!%=\0\xb2\u0663\u0130\xe9",
    *("", "0", "1", "-1", "0.5", "1e999", "nan", "inf", "9" * 5000, "1,000", "2 days", "1:02:03"),
    *("GB", "Gb/s", "1e308 TB"),
    *(
        "null",
        "true",
        "[]",
        "{}",
        "[[1]]",
        '""',
        "->",
        "/*",
        "</a>",
        "&#0;",
        "!!int ",
        "*a",
        "Total",
    ),
]
VALUES = [None, True, -1, 0, 1.5, 1e308, "", "a", "[", [], {}, [[]], [{}], [1, 2], {"a": [1]}]


def samples_of(name):
    return runpy.run_path(str(Path(__file__).with_name(f"test_{name}.py")))


def samples(format):
    numbers, flows, pegasus = map(samples_of, ("number_formats", "workflows", "pegasus"))
    projects, resources = map(samples_of, ("projects", "resources"))
    nodes = [
        {"id": "a", "time": {"cpu": 1}, "needs": {"cores": 2}, "release": "2s"},
        {"id": 1, "time_gpu": 2, "time": 3},
    ]
    edges = [{"source": "a", "target": 1, "data": 2}]
    wrapped = {"nodes": [{"data": n} for n in nodes], "edges": [{"data": e} for e in edges]}
    return {
        "json": [
            resources["TINY"],
            {
                "devices": [{"name": "x", "class": "cpu"}, {"name": "y"}],
                "bandwidth": [[None, 2], [3, None]],
                "links": [{"between": ["x", "y"], "latency": 1}],
                "tasks": [{"id": "a", "time": {"cpu": 2}}, {"id": 1, "time": 1}],
                "edges": [{"from": "a", "to": 1, "data": 3}],
            },
        ],
        "dot": [
            resources["DOT"],
            samples_of("dot")["EVERYTHING"],
            *(text for _, text, _ in samples_of("dot_tools")["GRAPHS"]),
        ],
        "csv": [
            resources["CSV"],
            (EXAMPLES / "nightly.csv").read_text(),
            "#;Task;Duration;Preds;Cost\n1;a;1h 5m;;9\n2;b;2,5 h;1FS+1d;8\n3;Total;0:01:02;;",
            ",task,time (s),output,successors\n0,a,3,2 GB,\"['b', 'c']\"\n1,b,2 ms,,c:4\n2,c,1,,[]",
        ],
        "wfformat": [
            resources["WFFORMAT"],
            flows["inline_wfformat"]("tasks", "runtime", "size"),
            flows["split_wfformat"]({"split": 2, "count": 3}),
        ],
        "dax": [flows["DAX"], pegasus["DAX"], resources["DAX"]],
        "pegasus": [pegasus["YAML"], pegasus_yaml.parse(pegasus["YAML"]).entries],
        "gxl": [flows["GXL"], flows["nested_gxl"]()],
        "stg": [numbers["STG"], "2\n0 0 0\n1 4 1\n 0 0\n2 5 1\n 1 9\n3 0 1\n 2 0\n"],
        "dagbench": [flows["dagbench"]([("y", "x", 3)])],
        "jobshop": [
            numbers["JOBSHOP"],
            numbers["TAILLARD"],
            numbers["END_MARKS"],
            "2 1\nprocessing times :\n1 2",
        ],
        "psplib": [projects["PSPLIB"]],
        "patterson": [projects["PATTERSON"]],
        "estee": [projects["estee"](["one"]), projects["estee"](["one"], encode=list)],
        "fjsp": [numbers["FLEXIBLE"], numbers["PRECEDENCES"]],
        "dbt": [samples_of("dbt")["MANIFEST"]],
        "ninja": [samples_of("ninja")["BUILD"]],
        "node-link": [
            {"graph": {"devices": 2}, "nodes": nodes, "arcs": edges},
            {"graph": [["name", "g"]], "nodes": nodes, "adjacency": [[{"id": 1}], []]},
            {"data": [], "elements": wrapped},
            {"id": "a", "children": [{"id": "b", "children": []}]},
        ],
    }[format]


def with_another_value(value, rng):
    """The same JSON, with one value replaced or one key dropped."""
    if not isinstance(value, dict | list) or not value or rng.random() < 0.1:
        return rng.choice(VALUES)
    copy = value.copy()
    key = rng.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    if rng.random() < 0.1:
        del copy[key]
    else:
        copy[key] = with_another_value(copy[key], rng)
    return copy


def damaged(sample, rng):
    if isinstance(sample, dict) and rng.random() < 0.8:
        return json.dumps(with_another_value(sample, rng)).encode()
    text = sample if isinstance(sample, str) else json.dumps(sample)
    parts = re.findall(rng.choice([r"\w+|\W", r"\w+|\W", r".*\n?"]), text)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(parts) + 1)
        new = rng.choice([rng.choice(PIECES), rng.choice(parts), ""])
        parts[at : at + rng.randint(0, 1)] = [new]
    content = "".join(parts).encode(rng.choice(["utf-8"] * 9 + ["utf-16", "cp1252"]), "replace")
    return content[: rng.randrange(len(content) + 1)] if rng.random() < 0.1 else content


def loads(path, content, **options):
    path.write_bytes(content)
    start = time.process_time()
    try:
        return jaxsched.load(path, **options).num_tasks > 0
    except jaxsched.InputError as error:
        assert str(error).startswith(f"{path}: "), content[:2000]
        return False
    except Exception as error:
        raise AssertionError(content[:2000]) from error
    finally:
        assert time.process_time() - start < 5, content[:2000]


TEXT_FORMATS = [name for name in FORMATS if name not in ("onnx", "pt2")]
each_format = pytest.mark.parametrize("format", TEXT_FORMATS)


@each_format
def test_a_damaged_file_loads_or_is_refused(tmp_path, format):
    rng, whole, loaded = random.Random(format), samples(format), 0
    for _ in range(ROUNDS):
        options = {"format": rng.choice([None, format]), "reverse": rng.random() < 0.2}
        options["capacity"] = rng.choice([None, None, "cores=64,memory=1TB"])
        loaded += loads(tmp_path / "f", damaged(rng.choice(whole), rng), **options)
    assert 0 < loaded < ROUNDS


@each_format
def test_a_long_run_of_one_piece_is_no_hang(tmp_path, format):
    """A pattern that backtracks takes minutes on these."""
    rng, whole = random.Random(format), samples(format)
    texts = [text if isinstance(text, str) else json.dumps(text) for text in whole]
    for text in texts:
        assert loads(tmp_path / "f", text.encode())
    for _ in range(ROUNDS // 25):
        text, piece = rng.choice(texts), rng.choice(PIECES)[:9] + rng.choice(["", " ", "a"])
        at = rng.randrange(len(text))
        loads(tmp_path / "f", (text[:at] + piece * 30_000 + text[at:]).encode())
