import subprocess
import sys

import pytest

from seatrial.confinement import available_method, confined

HARMS = """
echo new > ../user/file; echo new > link; echo new > ../user/added; : > ../user/file
rm ../user/file; mv ../user/file .; ln ../user/file hard && echo new > hard; mkdir ../user/folder
"$1" -S -c 'import os; os.truncate("../user/file", 0)'
"""


@pytest.fixture(params=["both", "landlock", "namespace"])
def run(request, tmp_path):
    (own := tmp_path / "own folder").mkdir()

    def run(*command):
        words = confined(command, [own], request.param)
        return subprocess.run(words, cwd=own, capture_output=True, text=True)

    if (tried := run("true")).returncode:
        pytest.skip(tried.stderr)
    assert available_method() is not None
    return run


def test_no_file_outside_can_be_changed(run, tmp_path):
    (file := tmp_path / "user/file").parent.mkdir()
    file.write_text("old")
    (tmp_path / "own folder/link").symlink_to(file)
    run("bash", "-c", HARMS, "bash", sys.executable)
    assert (list(file.parent.iterdir()), file.read_text()) == ([file], "old")


@pytest.mark.parametrize("run", ["both", "namespace"], indirect=True)
def test_read_only_mounts_also_keep_a_files_mode_and_times(run, tmp_path):
    (file := tmp_path / "file").write_text("old")
    before = file.stat()
    run("bash", "-c", "chmod 777 ../file; touch ../file")
    assert (file.stat().st_mode, file.stat().st_mtime_ns) == (before.st_mode, before.st_mtime_ns)


def test_its_own_folder_devices_and_shared_memory_stay_writable(run):
    script = (
        "mkdir a b; echo 1 > a/f; mv a/f b/; ln b/f g; echo 2 > /dev/null; rm $(mktemp -p /dev/shm); cat g"
    )
    done = run("bash", "-euc", script)
    assert (done.returncode, done.stdout) == (0, "1\n"), done.stderr


def test_a_missing_program_is_named(run):
    done = run("no-such-program")
    assert (done.returncode, done.stderr) == (
        127,
        "no-such-program cannot be run: No such file or directory\n",
    )
