"""Imported by each of the trainer's Python processes, before any code of the trainer's.

It starts the probe, lets a hung process be asked for its stack, and notes how much of its time it spends
waiting for data. A signal handler needs no ptrace permission, which most clusters withhold, and works while
the GIL is held.
"""

import _thread
import faulthandler
import importlib.machinery
import importlib.util
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from types import ModuleType


def _register(folder: str) -> None:
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
    with suppress(OSError, AttributeError):
        faulthandler.register(signal.SIGRTMIN + 7, os.open(f"{folder}/{os.getpid()}", flags))


def _note_loader_waits(path: str, main_thread: int) -> None:
    """Look at the main thread four times a second, and keep count of how often it is inside a DataLoader."""
    looks = waiting = 0
    with suppress(Exception):
        while "torch.utils.data" not in sys.modules:
            time.sleep(1)
        file = os.open(path, os.O_WRONLY | os.O_CREAT)
        while True:
            time.sleep(0.25)
            frame = sys._current_frames().get(main_thread)
            while frame and not frame.f_code.co_filename.endswith("torch/utils/data/dataloader.py"):
                frame = frame.f_back
            looks, waiting, frame = looks + 1, waiting + (frame is not None), None
            os.pwrite(file, b"%d %d" % (looks, waiting), 0)


def _share_one_gpu(rank: str) -> None:
    """NCCL refuses two ranks on one GPU unless it takes them for two hosts, which meet over loopback."""
    os.environ.update(NCCL_HOSTID="host" + rank, LOCAL_RANK="0", SLURM_LOCALID="0", NCCL_IB_DISABLE="1")
    os.environ.update(NCCL_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo")


def _import_probe() -> ModuleType:
    """Import the package around this folder as `seatrial_probe`: the trainer's Python has no Seatrial."""
    spec = importlib.util.spec_from_file_location("seatrial_probe", Path(__file__).parents[1] / "__init__.py")
    assert spec and spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _run_the_one_that_this_hides() -> None:
    others = [entry for entry in sys.path if not __file__.startswith(f"{entry}/sitecustomize")]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if "SEATRIAL_STACKS" in os.environ:
    _register(os.environ["SEATRIAL_STACKS"])
if "SEATRIAL_LOADER_WAITS" in os.environ:
    with suppress(RuntimeError):
        _file = f"{os.environ['SEATRIAL_LOADER_WAITS']}/{os.getpid()}.waits"
        _thread.start_new_thread(_note_loader_waits, (_file, _thread.get_ident()))
if "SEATRIAL_SHARE_GPU" in os.environ and "RANK" in os.environ:
    _share_one_gpu(os.environ["RANK"])
if "SEATRIAL_PROBE" in os.environ:
    with suppress(Exception):
        _import_probe().start(os.environ["SEATRIAL_PROBE"])
_run_the_one_that_this_hides()
