"""Making each worker that is timed an independent sample of its subject's speed.

Where `malloc` puts a temporary array can change a kernel's time by a tenth, and so can the config
that an autotuner chooses. Luck that recurs in every process would pass for a change of the code.
"""

import random
from collections.abc import Callable
from importlib.util import find_spec

VARIABLES = {
    # glibc keeps freed memory up to these sizes, and does not adapt them to what came before.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    # These caches hold an autotuner's choices.
    "TORCHINDUCTOR_FORCE_DISABLE_CACHES": "1",
    "JAX_ENABLE_COMPILATION_CACHE": "false",
}

_held: list[bytes] = []
_random = random.Random()  # the global one is seeded for the subject


def shuffle_heap() -> None:
    """Hold other blocks of random sizes than before, which moves what is allocated next."""
    _held.clear()
    _held.extend(bytes(int(2 ** _random.uniform(9, 20))) for _ in range(64))


def have_triton_tune_anew() -> None:
    """Ignore the choices that `cache_results` has stored."""

    def tune(_: object, key: object, configs: object, time_each: Callable[[], None]) -> bool:
        time_each()
        return False

    if find_spec("triton"):
        from triton.runtime.autotuner import Autotuner

        Autotuner.check_disk_cache = tune
