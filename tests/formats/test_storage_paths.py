import os
import pickle

from jaxsched.formats import storage


def test_a_remote_path_keeps_its_scheme():
    file = storage.as_path("gs://bucket/runs/") / "a" / "policy.safetensors"
    assert os.fspath(file) == f"{file}" == "gs://bucket/runs/a/policy.safetensors"
    assert (file.name, str(file.parent.parent)) == ("policy.safetensors", "gs://bucket/runs")
    assert str(file.with_name("b")) == "gs://bucket/runs/a/b"
    assert storage.as_path(file) == pickle.loads(pickle.dumps(file)) == file
    assert storage.absolute("graph.json", file.parent) == "gs://bucket/runs/a/graph.json"
