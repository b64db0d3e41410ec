import json
from contextlib import closing

import pytest

from seatrial import owned
from seatrial.inputs.fingerprints import file_state
from seatrial.job import follow
from seatrial.job.follow import ScrubbingFollower
from seatrial.runs import scrubbing
from seatrial.runs.attempt import Attempt
from seatrial.runs.reads import READS_FILE, Reads
from seatrial.runs.scrubbing import known_secrets, scrub_attempt
from tests.validation.results import Results

TOKEN = "hf_" + "aB3" * 11
KEY = "0a1b2c3d4e" * 4


@pytest.fixture
def attempt(tmp_path):
    made = Attempt(owned.make_folder(tmp_path / "001"))
    made.spec_file.write_text('{"workdir": "/home/researcher"}')
    return made


def test_every_file_of_an_attempt_is_scrubbed_and_none_beyond_a_link(attempt, tmp_path, monkeypatch):
    secret = 'Made"Up\\Key'
    monkeypatch.setenv("ACME_KEY", secret)
    names = ["job.out", "resume/unchanged/job.err", "restarts/1/job.out", "nodes/0.jsonl", "stacks.txt"]
    for name in names:
        owned.write(attempt.folder / name, f"{secret} {TOKEN} https://me:letmein@example.org loss 0.5\n")
    attempt.record_file.write_text(json.dumps({"stop_detail": secret}))
    (tmp_path / "users").write_text(secret)
    (attempt.folder / "link").symlink_to(tmp_path / "users")

    scrub_attempt(attempt, known_secrets(attempt, None))
    expected = f"*********** hf_{'*' * 33} https://me:*******@example.org loss 0.5\n"
    assert {(attempt.folder / name).read_text() for name in names} == {expected}
    assert set(attempt.record().stop_detail) == {"*"}
    assert (tmp_path / "users").read_text() == secret


@pytest.mark.parametrize("value", ["researcher", "12345678", "short"])
def test_a_password_that_is_a_word_of_the_config_or_could_be_evidence_is_not_searched_for(
    attempt, monkeypatch, value
):
    monkeypatch.setenv("DB_PASSWORD", value)
    assert value not in known_secrets(attempt, None)


def test_a_secret_is_scrubbed_wherever_a_block_ends(attempt, monkeypatch):
    monkeypatch.setattr(scrubbing, "_BLOCK", 64)
    monkeypatch.setattr(scrubbing, "_OVERLAP", 40)
    for offset in range(130):
        attempt.out.write_text(f"{' ' * offset}{TOKEN}\n")
        scrub_attempt(attempt, [])
        assert attempt.out.read_text().strip() == f"hf_{'*' * 33}"


def test_a_growing_log_is_scrubbed_as_each_line_is_finished(attempt):
    with (
        owned.open_in_place(attempt.out) as log,
        closing(ScrubbingFollower(attempt.out, [TOKEN])) as follower,
    ):
        log.write(f"step 1\n{TOKEN[:30]}".encode())
        assert follower.lines() == ["step 1"]
        log.write(f"{TOKEN[30:]}\n".encode())
        assert follower.lines() == ["*" * len(TOKEN)]
    assert attempt.out.read_text() == f"step 1\n{'*' * len(TOKEN)}\n"


def test_a_named_secret_is_masked_in_logs_wherever_it_is_used_and_no_record_is_touched(attempt):
    record = json.dumps({"token": "0a1b2c3d", "attention.key": "f0" * 16, "google-auth": "2.35.0.post1"})
    (attempt.folder / "manifests.json").write_text(record)
    attempt.err.write_text(f"+ WANDB_API_KEY={KEY}\n+ wandb login {KEY}\n")
    scrub_attempt(attempt, [])
    assert attempt.err.read_text() == f"+ WANDB_API_KEY={'*' * 40}\n+ wandb login {'*' * 40}\n"
    assert (attempt.folder / "manifests.json").read_text() == record


@pytest.mark.parametrize("ending", ["\n", " "])
def test_a_named_secret_is_masked_wherever_a_read_of_a_growing_log_ends(attempt, monkeypatch, ending):
    monkeypatch.setattr(follow, "_BLOCK", 200)
    monkeypatch.setattr(follow, "_LONGEST_LINE", 60)
    for offset in range(0, 300, 7):
        text = f"{'.' * offset}{ending}ACME_KEY={KEY} {'.' * 200}\n"
        attempt.out.write_text(text[: offset + 30])
        with closing(ScrubbingFollower(attempt.out, [])) as follower, attempt.out.open("a") as log:
            lines = follower.lines()
            print(text[offset + 30 :], end="", file=log, flush=True)
            lines += [line for _ in range(10) for line in follower.lines()]
        assert "0a1" not in "".join(lines)
        assert attempt.out.read_text() == text.replace(KEY, "*" * 40)


def test_a_secret_from_an_env_file_that_the_trainer_read_is_masked_without_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    attempt, dotenv = Results().submit(), tmp_path / "release/.env"
    dotenv.write_text(f"WANDB_API_KEY={KEY}\nDATASET=fineweb-edu-sample\n")
    Reads(files={"release:.env": file_state(str(dotenv))}).save(attempt.folder / READS_FILE)
    attempt.out.write_text(f"logging in with {KEY} to train on fineweb-edu-sample\n")
    scrub_attempt(attempt, [])
    assert attempt.out.read_text() == f"logging in with {'*' * 40} to train on fineweb-edu-sample\n"
