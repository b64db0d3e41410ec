"""The test hosts of scripts/hosts, with sshd or as a Kubernetes."""

import ctypes
import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import yaml

from seatrial.backends import backend_for
from seatrial.config.settings import Settings
from tests.support.project import ROOT

_CLONE_NEWNET = 0x40000000


class Hosts:
    def __init__(self, kind, folder):
        self.kind, self.folder = kind, Path(folder)
        self.script = ["env", f"SEATRIAL_CLUSTER={folder}", str(ROOT / "scripts/hosts"), kind]

    def __call__(self, *command, text=None):
        """Run a command on the login node."""
        done = subprocess.run([*self.script, "run", *command], input=text, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def kubectl(self, *arguments, text=None):
        return self("kubectl", f"--cache-dir={self.folder}/kubectl", *arguments, text=text)

    def apply(self, *objects):
        self.kubectl("create", "--validate=false", "--filename=-", text=yaml.safe_dump_all(objects))

    def objects(self, kinds, *options):
        return json.loads(self.kubectl("get", kinds, "--output=json", *options))["items"]

    def config(self, **section):
        """The settings that lead here, with these keys in the back end's section."""
        config = yaml.safe_load((self.folder / "config.yaml").read_text())
        # Many jobs run side by side on few cores.
        small = {"cpus": "10m"} if self.kind == "kubernetes" else {}
        return config | {self.kind: config[self.kind] | {"poll_seconds": 0.5} | small | section}

    def backend(self, **section):
        return backend_for(self.kind, Settings(**self.config(**section)))

    @property
    def init(self):
        (first,) = psutil.Process(int((self.folder / "pid").read_text())).children()
        return first

    def processes(self, word):
        """The hosts' processes that have this text on their command line."""
        found = []
        for process in self.init.children(recursive=True):
            with suppress(psutil.Error):
                found += [process] * any(str(word) in each for each in process.cmdline())
        return found

    @contextmanager
    def cable_cut(self, node):
        port = f"port{node[-1]}"
        self("ip", "link", "set", port, "down")
        try:
            yield
        finally:
            self("ip", "link", "set", port, "up")

    @contextmanager
    def entered(self):
        """Put this thread, and all that it starts, on the login node's network, which has no way out."""
        setns = ctypes.CDLL(None, use_errno=True).setns
        with (
            open("/proc/thread-self/ns/net") as outside,  # noqa: PTH123
            open(f"/proc/{self.init.pid}/ns/net") as inside,  # noqa: PTH123
            pytest.MonkeyPatch.context() as patch,
        ):
            patch.setenv("KUBECONFIG", str(self.folder / "kubeconfig"))
            assert setns(inside.fileno(), _CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
            try:
                yield self
            finally:
                assert setns(outside.fileno(), _CLONE_NEWNET) == 0


@contextmanager
def running_hosts(kind, shared):
    """Pods see the folder `shared`, this checkout and its Python."""
    hosts = Hosts(kind, tempfile.mkdtemp(prefix=f"{kind}-"))
    python = [] if Path(sys.base_prefix).is_relative_to("/usr") else [sys.base_prefix]
    started = subprocess.run([*hosts.script, "start", shared, ROOT, *python], capture_output=True, text=True)
    try:
        if started.returncode:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no test hosts: {started.stderr}")
        yield hosts
    finally:
        subprocess.run([*hosts.script, "stop"], check=True)
        shutil.rmtree(hosts.folder)
