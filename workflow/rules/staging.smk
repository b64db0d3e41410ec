import os


rule provision:
    """Check what can be checked before any download, and make the caches."""
    input:
        lambda wildcards: session.always("provision"),
    localrule: True


rule stage:
    """Put the environment, the hub assets and the dataset in the cache."""
    input:
        lambda wildcards: session.staged(),
    localrule: True


rule provision_caches:
    """Ask the hub about every repo, check disk and tools, and write the token file."""
    input:
        lambda wildcards: session.always(),
    output:
        touch(session.marker("provision")),
    log:
        "logs/provision.log",
    localrule: True
    conda:
        "../envs/tools.yaml"
    params:
        step=session.step,
    shell:
        "{params.step:q} {log:q} provision"


rule stage_environment:
    """Build or repair the trainer's environment with uv."""
    input:
        lambda wildcards: session.always("provision"),
    output:
        touch(session.marker("environment")),
    log:
        "logs/environment.log",
    localrule: True
    conda:
        "../envs/tools.yaml"
    params:
        step=session.step,
    shell:
        "{params.step:q} {log:q} environment"


rule stage_assets:
    """Fetch the hub files that the cache lacks."""
    input:
        lambda wildcards: session.always("provision"),
    output:
        touch(session.marker("assets")),
    log:
        "logs/assets.log",
    localrule: True
    conda:
        "../envs/tools.yaml"
    params:
        step=session.step,
    shell:
        "{params.step:q} {log:q} assets"


rule stage_dataset:
    """Gather, transcode and audit the clips."""
    input:
        lambda wildcards: session.before_dataset(),
    output:
        touch(session.marker("dataset")),
    log:
        "logs/dataset.log",
    localrule: True
    conda:
        "../envs/tools.yaml"
    threads: os.cpu_count()
    params:
        step=session.step,
    shell:
        "{params.step:q} {log:q} dataset {threads}"


rule compare_with_lock:
    """Name each input that differs from the configured lock file."""
    input:
        lambda wildcards: session.staging(),
    output:
        touch(session.marker("staged")),
    log:
        "logs/staged.log",
    localrule: True
    conda:
        "../envs/tools.yaml"
    params:
        step=session.step,
    shell:
        "{params.step:q} {log:q} staged"
