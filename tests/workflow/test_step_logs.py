import os
import time
from pathlib import Path

import pytest

from seatrial.workflow.step_logs import log_folder, open_log

NAMES = ["train.log", "judge/E1-8gpu.log"]


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("logs/judge", ".snakemake/log"):
        Path(folder).mkdir(parents=True)


def earlier_job(rule, seconds_ago):
    record = Path(".snakemake/log/1.snakemake.log")
    record.write_text(f"localrule {rule}:\n    output: results/training.json\n    log: logs/train.log\n")
    os.utime(record, (time.time() - seconds_ago,) * 2)
    Path("logs/train.log").write_text("E1-8gpu: PASS")


def test_our_own_logs_stay_in_logs_beside_the_users_other_files():
    Path("logs/mine.log").write_text("mine")
    open_log(log_folder(NAMES) / "train.log").close()
    assert log_folder(NAMES) == Path("logs")


@pytest.mark.parametrize("name", ["train.log", "train.out", "judge/E1-8gpu.log"])
def test_a_users_file_under_one_of_our_names_moves_our_logs_aside(name):
    Path("logs", name).write_text("mine")
    for _ in range(2):
        assert log_folder(NAMES) == Path("logs/seatrial")
        open_log(Path("logs/seatrial/train.log")).close()


@pytest.mark.parametrize(
    ("rule", "seconds_ago", "folder"),
    [("train_runs", 0, "logs"), ("train_runs", 3600, "logs/seatrial"), ("my_training", 0, "logs/seatrial")],
)
def test_an_earlier_releases_log_is_ours_if_it_is_on_record_and_unchanged(rule, seconds_ago, folder):
    earlier_job(rule, seconds_ago)
    assert log_folder(NAMES) == Path(folder)
