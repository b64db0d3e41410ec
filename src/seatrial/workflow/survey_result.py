"""What the job of `doctor --on-nodes` found, as lines to read and as findings."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from seatrial.backends.tracker import Ended
from seatrial.diagnosis.table import describe
from seatrial.findings import Finding
from seatrial.job.node.all_reduce import MARK
from seatrial.runs.attempt import Attempt
from seatrial.runs.markers import Problem, parse_marker
from seatrial.runs.telemetry import NodeReport, read_node
from seatrial.text import counted

_FOLDER_REMEDIES = {
    "not seen": "Put it on storage that the nodes share.",
    "not writable": "Choose a folder that the nodes may write to.",
    "locks not shared": "Mount it with flock, or let only one pipeline use it at a time.",
}


def _lines(path: Path) -> list[str]:
    return path.read_text(errors="replace").splitlines() if path.exists() else []


class Survey:
    def __init__(self, attempt: Attempt, ended: Ended) -> None:
        self.attempt, self.ended = attempt, ended
        reports = (read_node(attempt.node_file(index)) for index in range(attempt.spec.run.shape.nodes))
        self.nodes = [node for node in reports if node.facts]
        self._err, self._log = _lines(attempt.err), _lines(attempt.scheduler_log)
        results = [line.partition(MARK)[2] for line in _lines(attempt.out) if MARK in line]
        self._all_reduces: list[dict[str, Any]] = [json.loads(text) for text in results]
        """What each rank measured."""

    def oldest_driver(self) -> str | None:
        drivers = [str(node.facts["driver"]) for node in self.nodes if node.facts["driver"]]
        return min(drivers, key=lambda version: [*map(int, version.split("."))], default=None)

    def lines(self) -> list[str]:
        lines = [line for node in self.nodes for line in self._describe(node)]
        if timed := [result for result in self._all_reduces if "ranks" in result]:
            slowest = min(result["bytes_per_second"] for result in timed) / 1e9
            bandwidth = (
                f"{slowest:.3g} GB/s bus bandwidth" if timed[0]["ranks"] > 1 else "one rank has no bandwidth"
            )
            where = (
                f"{timed[0]['ranks']} ranks on {counted(len(self.nodes), 'node')}, torch {timed[0]['torch']}"
            )
            lines.append(f"All-reduce over {where}: {bandwidth}")
        return lines

    def _describe(self, node: NodeReport) -> list[str]:
        facts, spec = node.facts, self.attempt.spec
        gpus = ", ".join(
            f"{count} x {name}" for name, count in Counter(gpu.name for gpu in node.gpus).items()
        )
        far = ", ".join(map(str, facts["gpus_without_cores"]))
        rows = {
            "folders": ", ".join(f"{key} {state}" for key, state in facts["folders"].items()),
            "interpreter": f"{spec.python} (Python {facts['python']}, glibc {facts['glibc']})",
            "container": f"{spec.container.path} starts under {spec.container.runtime}"
            if spec.container
            else "none",
            "driver": facts["driver"] or facts["gpu_error"] or "not asked, since the device is the CPU",
            "GPUs": gpus or "none",
            "CPU affinity": f"{len(facts['cores'])} cores" + (f", none local to GPU {far}" if far else ""),
            "/dev/shm": f"{facts['shm_free'] / 1e9:.1f} GB free",
        }
        return [
            f"Node {node.name} (host {facts['host']})",
            *(f"  {key + ':':<14}{text}" for key, text in rows.items()),
        ]

    def findings(self) -> Iterator[Finding]:
        for node in self.nodes:
            for key, state in node.facts["folders"].items():
                if remedy := _FOLDER_REMEDIES.get(state):
                    text = (
                        f"`{key}` ({self.attempt.spec.surveyed[key].path}) on {node.name}: {state}. {remedy}"
                    )
                    yield Finding(text, blocks=state != "locks not shared")
        problems = [marker for line in self._err if isinstance(marker := parse_marker(line), Problem)]
        yield from (Finding(f"On {problem.node}, {problem.message}") for problem in problems)
        if failure := self._job_failure():
            yield Finding(failure)
        elif not problems:
            yield from self._all_reduce_findings()

    def _job_failure(self) -> str | None:
        record, row = self.attempt.record(), self.ended.ending.job
        if row and row.cause:
            return f"The job ended without a result: {row.detail}. {describe(row.cause).remedy}"
        if record.start_failure:
            return f"The nodes did not get ready: {record.start_failure.message}"
        if record.ended_at:
            return None
        words = " ".join(self._log[-3:]) or (
            f"It wrote nothing, so its node probably cannot see or write to `results_dir` "
            f"({self.attempt.folder.parent}). Put that on storage that the nodes share."
        )
        state = f" {row.state} ({row.exit_code})" if row else ""
        return self.ended.refusal or f"The job ended{state} without a result. {words}"

    def _all_reduce_findings(self) -> Iterator[Finding]:
        if skipped := next((result["skipped"] for result in self._all_reduces if "skipped" in result), None):
            advice = "If its environment is not staged yet, run `stage` and this again."
            yield Finding(f"The all-reduce was not measured: {skipped}. {advice}", blocks=False)
        elif len(self._all_reduces) < self.attempt.spec.tasks:
            errors = [line for line in self._err if "Error" in line][:1] or ["It did not finish in time."]
            yield Finding(f"The all-reduce failed. {errors[0][:500]} See {self.attempt.err}.")
        elif not all(result["correct"] for result in self._all_reduces):
            yield Finding("The all-reduce gave wrong sums. Tell the cluster's administrators.")
