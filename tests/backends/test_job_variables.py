"""Which of the user's secrets each back end hands to a job."""

import pytest

from seatrial.backends import backend_for
from seatrial.backends.base import Resources
from seatrial.backends.slurm import commands
from seatrial.config.settings import Settings

SHELL = {
    "SEATRIAL_WEBHOOK_URL": "https://chat.example/made-up",
    "SEATRIAL_GIT_CREDENTIALS": "me:made-up",
    "HF_TOKEN": "hf_made_up",
    "WANDB_API_KEY": "made-up-key",
    "WANDB_PROJECT": "releases",
}


@pytest.mark.parametrize("name", ["slurm", "ssh", "kubernetes"])
def test_a_trainer_gets_only_its_own_secrets_and_a_transcoding_job_none(name, monkeypatch):
    for variable, value in SHELL.items():
        monkeypatch.setenv(variable, value)
    if name == "slurm":
        variables_for = commands.job_variables
    else:
        variables_for = backend_for(
            name, Settings(**{name: {"export": ["SEATRIAL_*", "HF_*"]}})
        ).job_variables
    assert variables_for(Resources(1, 8, 8, 60)).keys() & SHELL == {"WANDB_API_KEY", "WANDB_PROJECT"}
    assert variables_for(Resources(1, 0, 8, 60, training=False)).keys() & SHELL == {"WANDB_PROJECT"}
