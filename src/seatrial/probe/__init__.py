"""The probe: all of Seatrial that runs inside a trainer's Python processes.

It needs only the standard library and the trainer's own torch, and runs on Python 3.9. `schema.py` defines
what it writes, and `runs/probe.py` reads that. It must never harm the training, so it keeps to these rules:

- It changes no value, draws no random number, makes no collective and lets no exception of its own escape.
- An exception from a signal handler of the trainer's is passed on, in whatever code it was raised.
- It never frees a CUDA object of its own. A process that is forked from one that uses CUDA is left alone, but
  for the random states that `workers.py` reads on the CPU.
- None of its code runs, in any thread, while a CUDA graph is being captured.
- Its threads come from `background.py`, and are idle at a fork, during a capture and at exit.
- It writes to a file descriptor only after checking that the descriptor is still its own.
- Every function through which a call of the trainer's passes is named `seatrial_hook`: see `frames.py`.
"""

from pathlib import Path

HOOK = Path(__file__).with_name("entry")
"""On PYTHONPATH, this folder makes each of a trainer's Python processes start the probe."""
