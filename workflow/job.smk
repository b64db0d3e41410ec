# One Slurm job, for the executor plugin to submit. It is copied beside a job.json, and reads no other config.

import shlex
import sys

# The executor plugins put this into shell commands as it is, which fails for a path with a space.
sys.executable = shlex.quote(sys.executable)


configfile: "job.json"


rule submit:
    input:
        f"{config['label']}.ended",


rule seatrial:
    output:
        touch("{label}.ended"),
    resources:
        **config["resources"],
    params:
        command=lambda wildcards: config["command"],
    shell:
        "{params.command}"
