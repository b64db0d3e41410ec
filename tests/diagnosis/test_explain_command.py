import gzip
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from seatrial.backends.slurm.sacct import read_ending
from seatrial.runs.markers import Checkpoint, End, Problem, Start
from tests.diagnosis.jobs import OOM, SIGNAL, explain, marks, notice, steps, stop, uncaught
from tests.support.project import until

SEATRIAL = Path(sys.executable).with_name("seatrial")
FIELDS = [
    "cause",
    "iters",
    "rank",
    "culprit",
    "blame",
    "evidence",
    "remedy",
    "loss_min",
    "loss_max",
    "format",
]


def run(*arguments, piped=b"", prefix=()):
    done = subprocess.run([*prefix, SEATRIAL, "explain", *arguments], input=piped, capture_output=True)
    return done.returncode, (done.stdout + done.stderr).decode()


def test_a_failure_exits_1_with_the_documented_fields_and_no_token(tmp_path):
    (tmp_path / "job.log").write_text(steps() + uncaught(f"{OOM} hf_{'a' * 34}", 3))
    code, output = run(tmp_path / "job.log", "--json")
    found = json.loads(output)
    assert (code, list(found)) == (1, FIELDS)
    assert [found[name] for name in FIELDS[:5]] == ["cuda_oom", 20, 3, 3, "release"]
    assert "a" * 34 not in output


def test_a_pipe_is_read_and_no_failure_is_not_called_a_pass():
    code, output = run(piped=gzip.compress(steps().encode()))
    assert (code, "not a PASS" in output, "Iterations: 20" in output) == (0, True, True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["-"], "nothing to read in standard input"),
        (["no.log"], "does not exist"),
        (["--job", "-1;"], "job id"),
    ],
)
def test_bad_input_exits_2(arguments, words):
    code, output = run(*arguments)
    assert (code, words in output, "Traceback" in output) == (2, True, False)


def test_a_log_with_a_byte_order_mark_and_crlf_is_read():
    found = explain(uncaught(OOM, 3).replace("\n", "\r\n").encode("utf-8-sig"))
    assert (found.cause, found.rank) == ("cuda_oom", 3)


def test_the_supervisors_own_stop_is_no_failure_but_its_problems_are():
    begun = marks(Start(world=1, gpus_per_node=1, floor=5), Checkpoint(path="/c", size=1))
    ending = notice("") + uncaught(SIGNAL) + marks(End(exit_code=143))
    assert explain(steps(), begun + marks(stop("evidence")) + ending).cause is None
    assert explain(steps(), begun + marks(stop("hang")) + ending).cause == "hang"
    assert (
        explain(steps(), begun + marks(Problem(cause="node_unfit", message="x")) + ending).cause
        == "node_unfit"
    )


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("COMPLETED|0:0", None),
        ("RUNNING|0:0", None),
        ("TIMEOUT|0:0", "time_limit"),
        ("CANCELLED by 7|0:0", "cancelled"),
        ("OUT_OF_MEMORY|0:125", "host_oom"),
        ("NODE_FAIL|1:0", "node_failure"),
        ("FAILED|1:0", "exception"),
        ("FAILED|0:11", "native_crash"),
        ("FAILED|137:0", "host_oom"),
    ],
)
def test_the_ending_speaks_when_the_log_does_not(row, cause):
    assert explain(steps(), ending=read_ending(f"77|{row}|00:05:00|n1")).cause == cause


def test_a_time_limit_after_a_long_silence_says_so():
    found = explain(steps(), ending=read_ending("77|TIMEOUT|0:0|02:00:00|n1"))
    assert (found.cause, "may have hung" in found.notes[0]) == ("time_limit", True)


@pytest.mark.slurm
def test_a_slurm_job_is_explained_by_its_id_even_when_the_controller_has_forgotten_it(cluster, tmp_path):
    folder = tmp_path / "my [runs]"
    folder.mkdir()
    program = "print('step 1 loss 0.5'); print('step 2 loss 0.4'); open('shard.npy')"
    (folder / "job.sh").write_text(
        f'#!/bin/sh\n#SBATCH -J "a b"\n#SBATCH --output=%x-%6j.out\n{sys.executable} -c "{program}"\n'
    )
    job = cluster("env", "-C", folder, "sbatch", "--parsable", "--account=trial", "-e", "%j.err", "job.sh")
    # So short a job's end can reach the accounting before its submission does.
    until(
        lambda: re.search(
            r"FAILED\|.+\|.*job\.sh", cluster("sacct", "-XPnj", job, "-o", "State,WorkDir,SubmitLine")
        )
    )
    (tmp_path / "scontrol").write_text("#!/bin/sh\necho 'Invalid job id specified' >&2; exit 1\n")
    (tmp_path / "scontrol").chmod(0o755)
    for path in ("/usr/bin:/bin", f"{tmp_path}:/usr/bin:/bin"):
        code, output = run("--job", job, "--json", prefix=[*cluster.prefix, "env", f"PATH={path}"])
        assert code == 1, output
        assert (json.loads(output)["cause"], json.loads(output)["iters"]) == ("dataset_error", 2)
    code, output = run("--job", "999999", prefix=cluster.prefix)
    assert (code, "no record of job 999999" in output) == (2, True)
