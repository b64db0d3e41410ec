from pathlib import Path

from seatrial.backends.slurm.site import unshared

MOUNTS = {Path("/"): "ext4", Path("/fsx"): "lustre", Path("/dev/shm"): "tmpfs"}


def test_folders_that_nodes_cannot_see_block_and_doubtful_ones_warn():
    folders = {"a": "/fsx/cache", "b": "/dev/shm/cache", "c": "/tmp/cache", "d": "/home/me/cache"}
    found = unshared({key: Path(folder) for key, folder in folders.items()}, MOUNTS)
    blocked, doubtful = found
    assert (blocked.text[0], blocked.blocks) == ("b", True)
    assert ("own disk: c, d." in doubtful.text, doubtful.blocks) == (True, False)
