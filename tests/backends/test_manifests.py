"""What is sent to Kubernetes. After a change on purpose, run with SEATRIAL_UPDATE=1 and read the diff."""

import os
import sys
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from seatrial.backends.base import Resources
from seatrial.backends.kubernetes.manifests import JobManifests, keeper_command
from seatrial.cli.main import build
from seatrial.config.load import Sources, load
from seatrial.errors import InputError
from tests.support.project import ROOT

REFERENCES = Path(__file__).with_name("manifests")
EVERY_SETTING = """
recipe: reference
experiments: E1
gpus: 16
results_dir: /shared/results
kubernetes:
  namespace: research
  image: registry.example/trainer:1
  claims: {home: /shared, data: /data}
  gpu_resource: example.com/gpu
  node_selector: {pool: h100, spot: false}
  tolerations: [{key: gpu, value: true, effect: NoExecute, tolerationSeconds: 30}]
  service_account: trainer
  priority_class: high
  queue: team
  shm_size: 64Gi
  job_patch: {metadata: {annotations: {owner: me}}}
  patch:
    metadata: {annotations: {karpenter.sh/do-not-disrupt: null}}
    spec:
      hostNetwork: true
      securityContext: {runAsUser: 0}
      imagePullSecrets: [{name: registry}]
      containers:
        - name: pytorch
          env: [{name: HOME, value: /shared}, {name: THREADS, value: 4}]
          envFrom: [{secretRef: {name: wandb}}]
"""


def section(tmp_path, text):
    (tmp_path / "c.yaml").write_text(text)
    return load(Sources(files=[tmp_path / "c.yaml"], with_default_file=False))[0].kubernetes


@pytest.mark.parametrize("kind", ["job", "pytorchjob"])
def test_plan_prints_the_reference_manifests_and_no_secret(kind, tmp_path, monkeypatch):
    example = (ROOT / "config/examples/vjepa2-kubernetes.yaml").read_text().replace("[8, 64]", "64")
    example = example.replace("namespace: research", "kind: pytorchjob\n  namespace: kubeflow")
    (tmp_path / "c.yaml").write_text(EVERY_SETTING if kind == "job" else example)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", {"USER": "me", "WANDB_API_KEY": "a-secret", "HF_TOKEN": "hf_secret"})
    monkeypatch.setattr(sys, "executable", "/venv/bin/python")
    for name, value in {"getuid": 1000, "getgid": 100, "getgroups": [100, 7]}.items():
        monkeypatch.setattr(os, name, lambda value=value: value)
    arguments = ["plan", "--manifests", "--configfile", "c.yaml"]
    printed = CliRunner().invoke(build(arguments), arguments, catch_exceptions=False).stdout
    monkeypatch.undo()

    if "SEATRIAL_UPDATE" in os.environ:
        (REFERENCES / f"{kind}.yaml").write_text(printed)
    assert printed == (REFERENCES / f"{kind}.yaml").read_text()
    secret = next(each for each in yaml.safe_load_all(printed) if each["kind"] == "Secret")
    assert secret["stringData"] == {"SEATRIAL_JOB_SECRET": "(hidden)", "WANDB_API_KEY": "(hidden)"}


def test_a_shard_asks_for_no_devices_and_little_memory_and_a_path_stays_text(tmp_path):
    text = (
        "kubernetes: {resources: {efa: 32}, memory: 1Ti, node_selector: {a: b}, transcode_node_selector: {}}"
    )
    shard = Resources(1, 0, 8, 60, training=False)
    spec = JobManifests(section(tmp_path, text), "name", shard, keeper_command(Path("/$(HOME)"))).template()[
        "spec"
    ]
    (container,) = spec["containers"]
    assert container["resources"] == {"requests": {"cpu": "8", "memory": "8Gi"}}
    assert "nodeSelector" not in spec
    assert "/$$(HOME)" in container["command"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("patch: {spec: {restartPolicy: OnFailure}}", "`kubernetes.patch.spec.restartPolicy`: Seatrial sets"),
        ("patch: {spec: {containers: [{name: pytorch, command: [sh]}]}}", "containers.pytorch.command`"),
        ("patch: {spec: {containers: [{image: other}]}}", "Patch it with `name: pytorch`"),
        ("job_patch: {spec: {backoffLimit: 3}}", "`kubernetes.job_patch.spec.backoffLimit`"),
        ("patch: {spec: {containers: [{env: [{name: HF_TOKEN, value: x}]}]}}", "HF_TOKEN would be stored"),
        ("job_patch: {metadata: {annotations: {notify: 'https://me:pw@chat.example'}}}", "be stored"),
        ("memory: 200GB", "not a quantity"),
        ("memory: 200", "Add a unit"),
        ("shm_size: 512m", "Add a unit"),
        ("namespace: My/Team", "not a name"),
        ("claims: {a: /fsx, b: /fsx/}", "the same folder"),
        ("imag: x", "Did you mean 'image'"),
    ],
)
def test_a_setting_that_cannot_work_is_named(text, message, tmp_path):
    with pytest.raises(InputError) as raised:
        JobManifests(
            section(tmp_path, f"kubernetes:\n  {text}"), "name", Resources(2, 8, 8, 60), ["true"]
        ).workload()
    assert message in str(raised.value)
