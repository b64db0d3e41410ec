"""Trainers from their own PyPI packages, each as a release to validate on CPU ranks."""

import json
import random
import shutil
import struct

from filelock import FileLock

from tests.support.caches import SHARED, build_environment, link_to_shared, share_bytecode
from tests.support.project import Project, commit_all

TRL = ["torch==2.13.0", "transformers==5.27.1", "accelerate==1.16.0", "datasets==5.2.0", "trl==1.20.0"]
# lerobot asks for an older torch, and for much that only a robot needs. Later torchcodecs need CUDA.
FOR_LEROBOT = """torch==2.13.0 torchvision==0.28.0 torchcodec==0.11.1 accelerate==1.16.0 datasets>=4,<5 av<16
    diffusers==0.35.2 huggingface-hub==0.35.3 draccus==0.10.0 deepdiff einops gymnasium imageio jsonlines
    pyserial termcolor"""
_SLOW_TO_COMPILE = (
    "accelerate",
    "datasets",
    "diffusers",
    "huggingface_hub",
    "pandas",
    "pyarrow",
    "torchvision",
)


def _packages(environment):
    return next(environment.glob("lib/*/site-packages"))


def trl_environment():
    with FileLock(SHARED / "trl.lock"):
        return build_environment(SHARED / "trl", *TRL).parents[1]


def lerobot_environment():
    with FileLock(SHARED / "lerobot.lock"):
        environment = build_environment(SHARED / "lerobot", *FOR_LEROBOT.split()).parents[1]
        build_environment(environment, "--no-deps", "lerobot==0.4.4")
        # Torchvision's operators for detection load only beside a CUDA build of torch, which takes 5 GB.
        registrations = _packages(environment) / "torchvision/_meta_registrations.py"
        registrations.unlink()  # it is a link to uv's copy
        registrations.touch()
    return environment


def project_of(folder, recipe, environment, inside=".", **variables):
    """Return a project whose release is a copy of the package that the recipe is named after."""
    project = Project(folder, CUDA_VISIBLE_DEVICES="", **variables)
    skipped = shutil.ignore_patterns("__pycache__")
    shutil.copytree(_packages(environment) / recipe, project.release / inside / recipe, ignore=skipped)
    commit_all(project.release)
    prefix = project.cache / "bytecode"
    share_bytecode(prefix, environment)
    for name in _SLOW_TO_COMPILE:
        link_to_shared(prefix / _packages(environment).relative_to("/") / name, f"bytecode/{recipe}-{name}")
    site = {"environment": str(environment)}
    return project.configure(recipe=recipe, release_dir="release", device="cpu", site=site)


def _safetensors(shapes):
    """Return a file of small random weights. Those of one dimension are a norm's, and start at 1."""
    draw, header, data = random.Random(0), {"__metadata__": {"format": "pt"}}, b""
    for name, shape in shapes.items():
        count = shape[0] * shape[-1] if len(shape) > 1 else shape[0]
        values = [draw.gauss(0, 0.05) if len(shape) > 1 else 1 for _ in range(count)]
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [len(data), len(data) + 4 * count]}
        data += struct.pack(f"<{count}f", *values)
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text + data


def tiny_language_model():
    """Return the files of a Llama with one layer, whose tokens are the characters of sums."""
    tokens, width = ["<pad>", "<end>", *"0123456789 +=?"], 32
    config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "vocab_size": len(tokens)}
    config |= {"hidden_size": width, "intermediate_size": width, "num_attention_heads": 2}
    config |= {"num_hidden_layers": 1, "pad_token_id": 0, "eos_token_id": 1, "bos_token_id": None}
    matrices = [
        *(f"self_attn.{part}_proj" for part in "qkvo"),
        "mlp.gate_proj",
        "mlp.up_proj",
        "mlp.down_proj",
    ]
    norms = ["layers.0.input_layernorm", "layers.0.post_attention_layernorm", "norm"]
    shapes = {f"{name}.weight": [len(tokens), width] for name in ("model.embed_tokens", "lm_head")}
    shapes |= {f"model.layers.0.{name}.weight": [width, width] for name in matrices}
    shapes |= {f"model.{name}.weight": [width] for name in norms}
    vocabulary = {token: number for number, token in enumerate(tokens)}
    model = {"type": "BPE", "vocab": vocabulary, "merges": [], "unk_token": "?"}
    special = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "<pad>", "eos_token": "<end>"}
    texts = {
        "config.json": config,
        "tokenizer.json": {"version": "1.0", "added_tokens": [], "model": model, "decoder": {"type": "Fuse"}},
        "tokenizer_config.json": special,
    }
    files = {name: json.dumps(content).encode() for name, content in texts.items()}
    return files | {"model.safetensors": _safetensors(shapes)}


def outcomes(run):
    """Return each check's status and detail, without those that do not apply."""
    return {check["name"]: (check["status"], check["detail"]) for check in run["checks"] if check["applies"]}
