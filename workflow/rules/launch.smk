rule train:
    """Train every run that is due."""
    input:
        lambda wildcards: session.training(),
    localrule: True


rule train_run:
    """Freeze one run's spec, submit it (or pick it up), wait for it, and judge it."""
    input:
        lambda wildcards: session.before_training(wildcards.run),
    output:
        touch(session.marker("train-{run}")),
    log:
        "logs/train-{run}.log",
    localrule: True
    conda:
        "../envs/tools.yaml"
    threads: lambda wildcards: session.cores(wildcards.run)
    resources:
        gpu_slots=lambda wildcards: session.slots(wildcards.run),
    params:
        step=session.step,
    shell:
        "{params.step:q} {log:q} train {wildcards.run:q}"


rule train_canary:
    """Run the reference trainer at each shape where the release has failed."""
    input:
        lambda wildcards: session.training(),
    output:
        touch(session.marker("canary")),
    log:
        "logs/canary.log",
    localrule: True
    conda:
        "../envs/tools.yaml"
    params:
        step=session.step,
    shell:
        "{params.step:q} {log:q} canary"
