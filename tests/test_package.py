import subprocess
import sys
from importlib.resources import files

SCRIPT = """
import sys
import jaxsched
assert "jax" not in sys.modules
import jax
options = dict(jax.config.values)
for name in jaxsched.__all__:
    if name not in ("run_training", "DivergedError"):  # Orbax defines flags of its own
        getattr(jaxsched, name)
assert not jax._src.xla_bridge.backends_are_initialized()
assert all(jax.config.values[name] == value for name, value in options.items())
print(*{"onnx", "gymnax", "jumanji", "gymnasium", "networkx", "matplotlib"} & set(sys.modules))
"""


def test_importing_starts_no_backend_and_no_optional_package():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert (done.returncode, done.stdout.strip()) == (0, ""), done.stderr
    assert files("jaxsched").joinpath("py.typed").is_file()


NOISE_SCRIPT = """
import sys
from jaxsched import Noise
noise = Noise(cv=0.25)
assert "jax" not in sys.modules
import jax
print(jax.jit(lambda noise: noise._replace(cv=2 * noise.cv))(noise).cv)
"""


def test_noise_needs_no_jax_and_is_a_pytree():
    done = subprocess.run([sys.executable, "-c", NOISE_SCRIPT], capture_output=True, text=True)
    assert (done.returncode, done.stdout.strip()) == (0, "0.5"), done.stderr
