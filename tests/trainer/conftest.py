import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from huggingface_hub import hf_hub_download

from tests.support.caches import build_environment, share_bytecode
from tests.trainer.clips import write_clip
from tests.trainer.launch import EXPERIMENTS, TREE, TWO_SAMPLES, Trainer


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def trainer(tmp_path_factory):
    root = tmp_path_factory.mktemp("trainer")
    hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors", cache_dir=root / "hf" / "hub")
    for number in range(4):
        write_clip(root / "data", number)
    (root / "home").mkdir()
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(root / "home"),
        "HF_HOME": str(root / "hf"),
        "HF_HUB_OFFLINE": "1",
        "IMAGINAIRE_OUTPUT_ROOT": str(root / "output"),
        "TRITON_CACHE_DIR": str(root / "triton"),
        "SLURMD_NODENAME": "n2",
        "CUDA_VISIBLE_DEVICES": "",
        "PYTHONPATH": str(TREE),
        "PYTHONPYCACHEPREFIX": str(root / "bytecode"),
    }
    pins = ["-r", "requirements.in", "-c", "requirements.txt", f"pytest=={pytest.__version__}"]
    python = build_environment(root / "venv", *pins, cwd=TREE)
    share_bytecode(root / "bytecode", root / "venv")
    return Trainer(python, environment, root / "data")


@pytest.fixture(scope="session")
def single_rank(trainer):
    """Each experiment's log on one rank with two samples a step, which other shapes are compared with."""

    def log(experiment):
        steps = 120 if experiment == "causal_student" else 40
        return trainer.train(experiment, TWO_SAMPLES, experiment=experiment, steps=steps).stdout

    with ThreadPoolExecutor() as pool:
        return dict(zip(EXPERIMENTS, pool.map(log, EXPERIMENTS), strict=True))
