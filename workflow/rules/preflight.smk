rule preflight:
    """Stage, and run every check that can be run before the queue."""
    input:
        lambda wildcards: session.always("preflight"),
    localrule: True


rule check_staged:
    """Count the clips, and let the trainer compose its config."""
    input:
        lambda wildcards: session.always("provision") + session.staging(),
    output:
        touch(session.marker("preflight")),
    log:
        "logs/preflight.log",
    localrule: True
    conda:
        "../envs/tools.yaml"
    params:
        step=session.step,
    shell:
        "{params.step:q} {log:q} preflight"
