"""The script that events are tried on: `SECONDS [CPU...]`. It imports nothing of ours."""

import os
import sys
import time

NOT_PINNED = "not pinned"


def _spin(seconds: float, cpus: list[int]) -> None:
    try:
        if cpus:
            os.sched_setaffinity(0, cpus)
    except OSError:
        os.write(1, NOT_PINNED.encode())
    end = time.process_time() + seconds
    while time.process_time() < end:
        pass


if __name__ == "__main__":
    _spin(float(sys.argv[1]), [int(cpu) for cpu in sys.argv[2:]])
