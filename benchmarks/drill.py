"""The long form of the kill -9 drill: python -m benchmarks.drill [KILLS [SEED [FOLDER]]]"""

import sys
import tempfile

from tests.support.drill import drill

if __name__ == "__main__":
    kills, seed, kept = [*sys.argv[1:], *["200", "0", ""][len(sys.argv) - 1 :]]
    with tempfile.TemporaryDirectory() as folder:
        report = drill(kept or folder, kills=int(kills), seed=int(seed))
    print(report)
    sys.exit(bool(report.problems))
