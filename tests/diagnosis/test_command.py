import json
import os
import subprocess
import sys
from pathlib import Path

from tests.diagnosis.jobs import COMPLETED, FAILED, OOM, steps, traceback, write_job


def run(files, *options, **environment):
    named = [part for pair in zip(("--out", "--err", "--sacct"), files, strict=True) for part in pair]
    command = [Path(sys.executable).with_name("seatrial"), "judge", *named, *options]
    return subprocess.run(
        command, capture_output=True, text=True, check=False, env={**os.environ, **environment}
    )


def test_pass_exits_0_and_the_floor_can_be_raised(tmp_path):
    files = write_job(tmp_path, steps(), "", COMPLETED)
    passed, failed = run(files, "--json"), run(files, "--json", "--min-iters", "21")
    assert (passed.returncode, json.loads(passed.stdout)["verdict"]) == (0, "PASS")
    assert (failed.returncode, json.loads(failed.stdout)["cause"]) == (1, "too_few_iterations")


def test_fail_exits_1_with_cause_remedy_and_evidence(tmp_path):
    result = run(write_job(tmp_path, steps(), traceback(OOM, 3), FAILED))
    assert (result.returncode, result.stdout.splitlines()[0]) == (1, "FAIL cuda_oom")
    assert "smaller batch" in result.stdout
    assert f"[rank3]: {OOM}" in result.stdout


def test_any_log_text_prints_in_an_ascii_locale(tmp_path):
    files = write_job(tmp_path, steps(), traceback("KeyError: 'crème'"), FAILED)
    assert "KeyError: 'cr" in run(files, PYTHONIOENCODING="ascii").stdout
    assert "crème" in json.loads(run(files, "--json", PYTHONIOENCODING="ascii").stdout)["summary"]


def test_bad_paths_exit_2_and_are_all_named(tmp_path):
    out, _, sacct = write_job(tmp_path, None, "", COMPLETED)
    result = run((out, tmp_path, sacct))
    assert (result.returncode, result.stdout) == (2, "")
    assert [line.split()[0] for line in result.stderr.splitlines()] == ["--out", "--err"]
