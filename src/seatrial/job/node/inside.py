"""Run by the trainer's own Python, inside its runtime: writes what the node looks like from there.

It needs only the standard library. With `stay` it then waits for a signal, to keep a container up.
"""

import json
import os
import platform
import shutil
import signal
import sys
from pathlib import Path

if __name__ == "__main__":
    facts = {
        "python": platform.python_version(),
        "glibc": platform.libc_ver()[1],
        "shm_free": shutil.disk_usage("/dev/shm").free if Path("/dev/shm").is_dir() else 0,
        "cores": sorted(os.sched_getaffinity(0)),
    }
    partial = Path(sys.argv[1] + ".partial")
    partial.write_text(json.dumps(facts))
    partial.rename(sys.argv[1])
    if "stay" in sys.argv[2:]:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        signal.pause()
