"""One Snakemake command, as the Snakefile sees it.

Content decides what runs, not Snakemake's file times: a job's output is a marker in a folder that is new for
each command, and a rule asks only for the markers of the work that is really due.
"""

import atexit
import functools
import os
import shutil
import signal
import socket
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, ParamSpec, TypeVar

from seatrial.config.load import LAST_SOURCES, Sources
from seatrial.errors import InputError
from seatrial.exiting import skip_last_collection
from seatrial.locks import try_lock
from seatrial.pipeline.outlook import IN_USE, Outlook
from seatrial.pipeline.ticket import Ticket
from seatrial.plan.matrix import Plan, load_plan, local_gpus, where_to_train
from seatrial.report.baseline_file import ReportInUseError, check_baseline
from seatrial.report.files import archive
from seatrial.staging.lockfile import adopt_lock

STATE = LAST_SOURCES.parent
_STAGING_TARGETS = {"provision", "stage"}
_CAPTIONED = ("report.html", "report.md", "report.csv")

P = ParamSpec("P")
T = TypeVar("T")


def _plainly(method: Callable[P, T]) -> Callable[P, T]:
    """Snakemake gives any exception from an input function a traceback, so bad input exits here."""

    @functools.wraps(method)
    def wrapper(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return method(*arguments, **keywords)
        except (InputError, OSError) as error:
            session: Session = arguments[0]  # type: ignore[assignment]
            session.refuse(error)

    return wrapper


def _portable(file: str) -> Path:
    """Relative where it can be, so that the working folder may move."""
    path = Path(file).absolute()
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


class Session:
    def __init__(self, workflow: Any, config: dict[str, Any]) -> None:
        skip_last_collection()
        self.workflow = workflow
        # As a module, the workflow is handed its config; otherwise the files' own text is read again.
        as_module = workflow.modifier.skip_configfile
        self._files = [] if as_module else [_portable(file) for file in workflow.overwrite_configfiles or []]
        self._values = dict(config if as_module else workflow.config_settings.config or {})
        self.ticket = Ticket(STATE.absolute() / os.urandom(4).hex())
        self.step = [sys.executable, "-m", "seatrial.pipeline.steps", str(self.ticket.folder)]
        self.reporting = False
        self._lock: Any = None
        self._busy = False

    def marker(self, name: str) -> str:
        return f"{STATE}/{self.ticket.folder.name}/{name}.done"

    @property
    def executing(self) -> bool:
        """False for a dry run, and for --lint, --dag, --report and their like."""
        return self.workflow.executor_plugin is not None and not self.workflow.dryrun

    @functools.cached_property
    def sources(self) -> Sources:
        # A dry run has an executor of its own; the profile's `slurm` resource shows through it.
        on_slurm = "slurm" in self.workflow.global_resources.keys()  # noqa: SIM118
        if self.executing:
            on_slurm = self.workflow.executor_plugin.name == "slurm"
        return Sources(files=self._files, values=self._values, on_slurm=on_slurm)

    @property
    def trains(self) -> bool:
        targets = set(self.workflow.dag_settings.targets) if self.workflow.dag_settings else set()
        return not targets or not targets <= _STAGING_TARGETS

    @functools.cached_property
    def outlook(self) -> Outlook:
        plan = load_plan(self.sources)
        if self.executing:
            self._take_results(plan)
            check_baseline(plan)
            adopt_lock(plan)
        outlook = Outlook(plan)
        slots = plan.settings.max_gpus_at_once or sys.maxsize
        if plan.device == "gpu" and not plan.on_slurm:
            slots = min(slots, len(local_gpus()) or 1)
        self.gpu_slots = min(slots, sum(run.shape.gpus for run in plan.runs))
        self.workflow.register_resource("gpu_slots", self.gpu_slots)
        if self.executing:
            self._begin(outlook)
        elif self.workflow.dryrun:
            atexit.register(
                print, "\n".join(outlook.describe(staging=bool(outlook.to_train) or not self.trains))
            )
        return outlook

    def _take_results(self, plan: Plan) -> None:
        path = plan.settings.results_dir / IN_USE
        self._lock = try_lock(path)
        if self._lock is None:
            self._busy = True
            raise InputError(
                f"Another Seatrial command ({path.read_text().strip()}) is using {path.parent}. "
                "Wait for it or stop it; `seatrial status` shows its runs."
            )
        self._lock.truncate(0)
        self._lock.write(f"process {os.getpid()} on {socket.gethostname()}\n".encode())

    def _begin(self, outlook: Outlook) -> None:
        if outlook.summary() is None:
            archive(outlook.plan.settings.results_dir)
        self.ticket.issue(outlook.plan, self.trains)
        if self.trains or not LAST_SOURCES.exists():
            self.sources.save(LAST_SOURCES)
        if self.trains and (outlook.pending or outlook.canary_due):
            print("\n".join(outlook.describe(staging=bool(outlook.to_train))), file=sys.stderr)
        atexit.register(self._end, outlook.summary())
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, self._on_interrupt)

    def _on_interrupt(self, number: int, frame: object) -> None:
        self.ticket.interrupt()
        raise KeyboardInterrupt

    def _end(self, summary: str | None) -> None:
        """Last of all, below Snakemake's own lines: the verdicts, and whatever went wrong."""
        summary = self.ticket.left("summary").get("report", summary)
        if self.reporting and summary:
            print(
                f"\n{summary}\nReport: {self.outlook.plan.settings.results_dir / 'report.html'}", flush=True
            )
        for text in (self.ticket.left("news") | self.ticket.left("problems")).values():
            print(f"\n{text}", file=sys.stderr)
        shutil.rmtree(self.ticket.folder, ignore_errors=True)

    def refuse(self, error: Exception) -> NoReturn:
        print(error, file=sys.stderr, flush=True)
        if self.executing and not self._busy and not isinstance(error, ReportInUseError):
            self._archive_after_bad_input()
        atexit._run_exitfuncs()
        sys.stdout.flush()
        os._exit(2)

    def _archive_after_bad_input(self) -> None:
        try:
            named = self.sources.read().get("results_dir", "results")
        except InputError:
            named = self._values.get("results_dir") or self.workflow.config.get("results_dir") or "results"
        results = Path(str(named)).expanduser()
        if (results / "report.json").exists() and (self._lock or try_lock(results / IN_USE)):
            print(f"The last report is no longer current, and is now in {archive(results)}.", file=sys.stderr)

    def _markers(self, *names: str) -> list[str]:
        return [self.marker(name) for name in names]

    @_plainly
    def always(self, *names: str) -> list[str]:
        """These steps' markers, once the config has been read and found good."""
        return self._markers(*names) if self.outlook else []

    @_plainly
    def staging(self, *steps: str) -> list[str]:
        """Those of the staging steps that have work to do."""
        return self._markers(*(step for step in self.outlook.inputs.lacks if step in steps or not steps))

    @_plainly
    def staged(self) -> list[str]:
        return self._markers("staged") if self.outlook.plan.settings.lock else self.staging()

    @_plainly
    def publishing(self) -> list[str]:
        if self.outlook.plan.settings.publish is None:
            raise InputError("`publish` needs a hub repo. Add `publish: ORG/NAME` to the config.")
        return self._markers("publish")

    @_plainly
    def before_dataset(self) -> list[str]:
        return self._markers("provision") + (
            self.staging("assets") if self.outlook.inputs.origin.repo else []
        )

    @_plainly
    def before_training(self, name: str) -> list[str]:
        outlook = self.outlook
        run = outlook.plan.run(name)
        if run not in outlook.to_train:
            return []
        below = [s.run.name for s in outlook.pending if s.run == outlook.plan.rung_below(run)]
        return self._markers("preflight", *(f"train-{other}" for other in below))

    @_plainly
    def training(self) -> list[str]:
        outlook = self.outlook
        due = outlook.to_train or (outlook.plan.runs[:1] if outlook.canary_due else [])
        if self.executing and (problems := where_to_train(outlook.plan, due)):
            raise InputError(*problems)
        return self._markers(*(f"train-{standing.run.name}" for standing in outlook.pending))

    @_plainly
    def before_report(self) -> list[str]:
        canary = self.outlook.plan.settings.canary and (self.outlook.pending or self.outlook.canary_due)
        return self.training() + (self._markers("canary") if canary else [])

    @_plainly
    def report(self) -> list[str]:
        self.reporting = True
        return self._markers("report") if self.before_report() or self.outlook.summary() is None else []

    @_plainly
    def report_files(self) -> list[Path]:
        """For `snakemake --report`; while the report is being made again there is none."""
        results = self.outlook.plan.settings.results_dir
        return [] if self.report() else [results / name for name in _CAPTIONED]

    def slots(self, name: str) -> int:
        return min(self.outlook.plan.run(name).shape.gpus, self.gpu_slots)

    def cores(self, name: str) -> int:
        """CPU ranks need a core each. A run on GPUs or on Slurm is only waited for."""
        plan = self.outlook.plan
        return plan.run(name).shape.gpus if plan.device == "cpu" and not plan.on_slurm else 0
