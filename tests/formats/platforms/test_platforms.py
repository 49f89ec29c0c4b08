import math

import pytest

import jaxsched
from jaxsched import InputError, Platform

INF = math.inf
PLAIN = "digraph { a [time=6]; b [time=3]; a -> b [data=8] }"
MIXED = {
    "devices": "cpu:1,gpu:2",
    "bandwidth": [[0, 2, 2], [3, 0, 9], [3, 9, 0]],
    "tasks": [{"id": "a", "time": {"cpu": 4, "gpu": 1}}],
}
PLATFORM = """
classes:
  cpu: 1
  gpu: {count: 2, speed: 3}
bandwidth: 1e3
links:
  - {between: [gpu, gpu], bandwidth: 5e3}
  - {between: [cpu0, gpu1], latency: 0.5}
"""


@pytest.fixture
def platform_file(tmp_path):
    def write(text):
        (tmp_path / "platform").write_text(text)
        return tmp_path / "platform"

    return write


@pytest.mark.parametrize(
    ("devices", "names"),
    [
        (2, "cpu0 cpu1"),
        (" 2", "cpu0 cpu1"),
        ("cpu:1, gpu:2", "cpu0 gpu0 gpu1"),
        ({"tpu": 1}, "tpu0"),
        (Platform(["left"], ["arm"]), "left"),
    ],
)
def test_ways_to_give_devices(load, devices, names):
    assert load(PLAIN, devices=devices).platform.names == tuple(names.split())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"devices": 0}, "the number of devices is 0"),
        ({"devices": "gpu"}, "as in cpu:4,gpu:2"),
        ({"devices": "gpu:1.5"}, "the number of gpu devices is 1.5"),
        ({"devices": "gpu:1,gpu:2"}, "names 'gpu' twice"),
        ({"devices": 10**9}, "limit of 512 devices"),
        ({"bandwidth": 0}, "bandwidth is 0; it must be above 0"),
        ({"latency": -1}, "latency is -1"),
    ],
)
def test_bad_options(load, options, message):
    with pytest.raises(InputError, match=message):
        load(PLAIN, **options)


def test_what_is_assumed_is_noted(load):
    devices, bandwidth = load(PLAIN).notes
    assert "assumed cpu:4" in devices and "no bandwidth was given: assumed 1" in bandwidth
    assert load(PLAIN, devices=2, bandwidth=1).notes == ()


def test_a_platform_file(load, platform_file):
    problem = load(PLAIN, platform=platform_file(PLATFORM))
    assert problem.times.tolist() == [[6, 2, 2], [3, 1, 1]]
    links = problem.platform
    assert links.bandwidth.tolist() == [[INF, 1e3, 1e3], [1e3, INF, 5e3], [1e3, 5e3, INF]]
    assert links.latency.tolist() == [[0, 0, 0.5], [0, 0, 0], [0.5, 0, 0]]


def test_options_override_the_platform_file_which_overrides_the_graph(load, platform_file):
    path = platform_file(PLATFORM)
    assert load(MIXED, platform=path).platform.bandwidth[1, 2] == 5e3
    assert load(MIXED, platform=path, bandwidth=7).platform.bandwidth[1, 2] == 7
    assert load(PLAIN, platform=path, devices="gpu:1").times.tolist() == [[2], [1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("classes: {gpu: {sped: 2}}", "platform: classes.gpu.sped .* did you mean 'speed'"),
        ("classes: {gpu: {speed: 0}}", "platform: classes.gpu.speed is 0"),
        ("classes:\n\tgpu: 1", "platform: line 2: this is not valid YAML"),
        ("links: [{between: [cpu], latency: 1}]", "must list two devices or classes"),
        ("links: [{between: [cpu, cpuu], latency: 1}]", "'cpuu', which is no device or class"),
    ],
)
def test_a_bad_platform_file(load, platform_file, text, message):
    with pytest.raises(InputError, match=message):
        load(PLAIN, platform=platform_file(text))


def test_a_link_table_follows_the_classes_to_other_devices(load):
    problem = load(MIXED, devices="gpu:1,cpu:1")
    assert (problem.platform.bandwidth.tolist(), problem.notes) == ([[INF, 3], [2, INF]], ())
    guessed = load(MIXED, devices=2)
    assert guessed.platform.bandwidth[0, 1] == 2 and "assumed its slowest" in guessed.notes[0]


def test_a_class_that_can_run_nothing_is_pointed_out(load):
    problem = load(MIXED, devices="CPU:1,gpus:1", warns="no task has a time for device class 'gp")
    assert problem.times.tolist() == [[4, INF]]


def test_a_platform_file_takes_units_and_no_key_twice(tmp_path):
    path = tmp_path / "p.yaml"
    path.write_text("devices: 2\nlatency: 2ms\nlinks: [{between: [cpu, cpu], bandwidth: 8 Mb/s}]\n")
    assert jaxsched.from_arrays([1], platform=path).platform.delay(1e6, 0, 1) == 1.002
    path.write_text(path.read_text() + "latency: 0")
    with pytest.raises(jaxsched.InputError, match="line 4: the key 'latency' is repeated"):
        jaxsched.from_arrays([1], platform=path)
