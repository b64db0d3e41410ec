"""Reading a job's ending from a file of accounting rows, as users save them and attempts keep them."""

from pathlib import Path

from seatrial.backends.slurm.sacct import read_ending
from seatrial.judge.logs.blocks import LogFile
from seatrial.runs.ending import Ending

LARGEST = 8 << 20


def read_accounting(path: Path) -> Ending:
    file, text = LogFile(path), bytearray()
    for block in file:
        text += block
        if len(text) > LARGEST:
            return Ending(gaps=[f"{path.name} is over {LARGEST >> 20} MB, too large for one job's rows"])
    ending = read_ending(text.decode(errors="replace").lstrip("\ufffd"), path.name)
    return ending.model_copy(update={"gaps": [file.trouble]}) if file.trouble else ending
