"""What is written about the config stays true to the models."""

import re

from scripts.schemas import schemas
from seatrial.config.kubernetes import Kubernetes
from seatrial.config.load import Sources, load
from seatrial.config.settings import Settings
from seatrial.config.site import Site, Slurm
from seatrial.config.ssh import Ssh
from tests.support.project import ROOT

MANUAL = (ROOT / "config/README.md").read_text()


def test_the_schemas_are_those_of_the_models():
    assert {path: (ROOT / path).read_text() for path in schemas()} == schemas(), (
        "run python -m scripts.schemas"
    )


def test_the_manual_names_every_key():
    keys = [key for model in (Settings, Slurm, Kubernetes, Ssh, Site) for key in model.model_fields]
    assert [key for key in keys if not re.search(rf"`(\w+\.)?{key}[`.]", MANUAL)] == []


def test_the_manuals_example_loads(tmp_path):
    (tmp_path / "c.yaml").write_text(re.search(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[1])
    settings, recipe = load(Sources(files=[tmp_path / "c.yaml"]))
    assert (recipe.name, settings.slurm.time) == ("omnidreams", 90)
