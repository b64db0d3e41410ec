from types import SimpleNamespace

import pytest

from seatrial.inputs.fingerprints import UNKNOWN
from seatrial.job.reads_ledger import Ledger
from seatrial.runs.reads import Origin


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_module_that_another_environment_links_to_during_the_job_is_not_edited(tmp_path, is_edited):
    (module := tmp_path / "layers.py").write_text("WIDTH = 8")
    read = module.stat()
    spec = SimpleNamespace(container=None, token="token", output_dir=tmp_path / "output")
    origin = Origin(commit=None, is_ref=False, release=tmp_path / "release", folders={})
    ledger = Ledger(spec, origin, started_ns=read.st_ctime_ns - 1)

    (tmp_path / "in-another-environment.py").hardlink_to(module)
    if is_edited:
        module.write_text("WIDTH = 16")
    ledger.add_lines([f"read\t{module}\t{read.st_size} {read.st_mtime_ns} {read.st_ctime_ns - 2}".encode()])
    assert (ledger.reads().files[str(module)] == UNKNOWN) == is_edited
