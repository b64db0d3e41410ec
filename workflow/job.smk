# One Slurm job. It is copied beside a job.json, and reads nothing else.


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
