"""Commits to the toy release, and driving the commands that train them."""

import json
import subprocess

from tests.support.project import commit_all, git

LOOP = '    time.sleep(float(config["delay"]))\n'


def commit(project, subject, *replacements):
    """Commit a change to the trainer, given as old and new texts; with none, a comment."""
    trainer = project.release / "train.py"
    text = trainer.read_text() + f"# {subject}\n"
    for old, new in zip(replacements[::2], replacements[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    trainer.write_text(text)
    commit_all(project.release)
    git(project.release, "commit", "--amend", "-qm", subject)
    return git(project.release, "rev-parse", "HEAD")


def in_loop(code):
    """Return the replacement that makes the trainer run this at each step."""
    return LOOP, f"{LOOP}    {code}\n"


def as_json(project, *arguments, code=0):
    """Run `seatrial ... --json`, and return its standard output as data, and its standard error."""
    command = [*project.prefix, "seatrial", *map(str, arguments), "--json"]
    done = subprocess.run(
        command, cwd=project.folder, env=project.environment(), capture_output=True, text=True
    )
    assert done.returncode == code, done.stderr
    return json.loads(done.stdout), done.stderr


def trainings(project):
    return project.journal.read_text().split()
