import gc
import os
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

QUICK_XLA_FLAGS = (
    "--xla_cpu_use_fusion_emitters=false",
    "--xla_cpu_parallel_codegen_split_count=1",
    "--xla_cpu_scheduler_type=CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
)

# Compiling is most of the tests' time. Set this to 0 to test the optimised programs.
QUICK = os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1") == "1"
if QUICK and version("jaxlib").startswith("0.10."):  # XLA aborts on a flag that it has dropped
    os.environ.setdefault("XLA_FLAGS", " ".join(QUICK_XLA_FLAGS))
if QUICK:
    # The programs are small, so XLA's threads would spend more on waking each other than on work.
    os.environ.setdefault("PJRT_NPROC", "1")

# The workers of one run, and the processes that its tests start, compile each program only once.
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    CACHE = TemporaryDirectory(prefix="jaxsched-tests-", ignore_cleanup_errors=True)
    os.environ["JAX_COMPILATION_CACHE_DIR"] = CACHE.name
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
# A stored program is only found under the same options, and commands and Ray's workers set these.
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ["JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES"] = "none"

os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # before any test imports Ray
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112 (or other tests would starve its workers)
gc.set_threshold(100_000)  # tracing makes millions of objects, and few cycles


def pytest_collection_modifyitems(items):
    """Files with slow tests go first, so that no worker is left alone with one at the end."""
    slow_files = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow_files)


@pytest.fixture(scope="session")
def shared():
    """The folder of public instances beside the checkout, where there is one."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("there is no ../shared")
    return folder


@pytest.fixture(scope="session", autouse=True)
def no_cache_in_the_users_home():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAXSCHED_CACHE", "off")
        yield
