import json
import math
import warnings

import pytest

import jaxsched


@pytest.fixture
def load(tmp_path):
    """Load text, bytes or JSON from a file with no extension. A warning not asked for fails."""

    def load(content, warns=None, **options):
        text = json.dumps(content) if isinstance(content, dict | list) else content
        path = tmp_path / "graph"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            problem = jaxsched.load(path, **options)
        messages = [str(w.message) for w in caught if w.category is jaxsched.InputWarning]
        wanted = [warns] if isinstance(warns, str) else warns or []
        assert len(messages) == len(wanted), messages
        for message, part in zip(messages, wanted, strict=True):
            assert message.startswith(f"{path}: ") and part in message
        return problem

    return load


@pytest.fixture
def refusal(load, tmp_path):
    """The message with which a file is refused, after the file's name."""

    def refusal(content, **options):
        with pytest.raises(jaxsched.InputError) as caught:
            load(content, **options)
        name, _, message = str(caught.value).partition(": ")
        assert name == str(tmp_path / "graph")
        return message

    return refusal


@pytest.fixture
def counting(tmp_path):
    """A platform whose classes take a second for each FLOP, and for each byte moved."""
    path = tmp_path / "platform.yaml"
    path.write_text("""
    classes:
      flops: {flops: 1, memory_bandwidth: .inf}
      bytes: {flops: .inf, memory_bandwidth: 1}""")
    return path


@pytest.fixture
def graph_of():
    """A problem as `{id: time or times by class}` and `{(parent, child): data}`."""

    def graph_of(problem):
        classes, ids, times = problem.platform.class_names, problem.ids, {}
        for task, row in zip(ids, problem.class_times.tolist(), strict=True):
            by_class = {c: time for c, time in zip(classes, row, strict=True) if time < math.inf}
            times[task] = by_class if len(classes) > 1 else row[0]
        edges = zip(problem.source, problem.target, problem.data.tolist(), strict=True)
        return times, {(ids[a], ids[b]): data for a, b, data in edges}

    return graph_of
