"""What Seatrial reads from scontrol, and what it relies on in the executor plugin."""

import inspect

import snakemake_executor_plugin_slurm

from seatrial.backends.slurm import plugin
from seatrial.backends.slurm.scontrol import exit_of, parse_records

JOB = """JobId=12 JobName=a test JobState=COMPLETED
   UserId=me(1000) GroupId=me(1000)
   JobState=TIMEOUT Reason=TimeLimit Dependency=(null)
   Requeue=0 Restarts=0 BatchFlag=1 Reboot=0 ExitCode=0:15
   RunTime=00:01:07 TimeLimit=00:01:00
   ReqNodeList=(null) ExcNodeList=(null)
   NodeList=n[1-2]
   WorkDir=/fsx/my runs/lr=0.1
"""


def test_a_name_or_path_with_spaces_stays_whole_and_is_no_field():
    first, second = parse_records(f"{JOB}\n{JOB}\n")
    assert first == second
    assert (first["JobName"], first["WorkDir"]) == ("a test JobState=COMPLETED", "/fsx/my runs/lr=0.1")
    assert exit_of("12", first).line == "12|TIMEOUT|0:0|00:01:07|n[1-2]"


def test_the_installed_plugin_still_has_the_messages_and_options_that_submitting_relies_on():
    source = inspect.getsource(snakemake_executor_plugin_slurm)
    assert [message for message in (plugin.SUBMITTED, plugin.REFUSED) if message not in source] == []
    settings = snakemake_executor_plugin_slurm.ExecutorSettings.__dataclass_fields__
    known = {f"--slurm-{name.replace('_', '-')}" for name in settings}
    used = {option.partition("=")[0] for option in plugin.OPTIONS if option.startswith("--slurm-")}
    assert used - known == set()
