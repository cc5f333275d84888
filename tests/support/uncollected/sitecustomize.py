"""On PYTHONPATH, this spares a short program the collector, which can be half of its time."""

import atexit
import gc

gc.disable()
atexit.register(gc.freeze)
