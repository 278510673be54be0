"""Makes code that draws from the global generators repeatable, and puts those generators back."""

import random
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import numpy as np

from stability_audit.models.libraries import loaded

# The generators belong to the process, so the threads of a Dask worker take turns.
_TURN = threading.RLock()


def with_global_seed[Answer](seed: int, call: Callable[[], Answer]) -> Answer:
    """The call's answer with every global generator seeded, those of the model libraries too."""
    seeders = _seeders()
    with seeded(seed), ExitStack() as undo:
        for seeder in seeders:
            undo.enter_context(seeder(seed))
        answer = call()
    # A call that imported a library has drawn from a generator that could not be seeded yet.
    return answer if _seeders() == seeders else with_global_seed(seed, call)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Lends the generators of Python and NumPy."""
    legacy: Any = np.random
    with _TURN, ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(legacy.set_state, legacy.get_state(legacy=False))
        undo.callback(legacy.set_bit_generator, legacy.get_bit_generator())
        random.seed(seed)
        legacy.set_bit_generator(np.random.MT19937(seed))
        legacy.seed(seed)
        yield


def _seeders() -> list[Callable[[int], AbstractContextManager[None]]]:
    return [library.seeded for library in loaded().values() if library.seeded]
