import os


rule provision:
    """Check what can be checked before any download, and make the caches."""
    input:
        files.receipt("provision"),
    localrule: True


rule stage:
    """Put the environment, the hub assets and the dataset in the cache."""
    input:
        session.staged,
    localrule: True


rule provision_caches:
    """Ask the hub about every repo, check disk and tools, and write the token file."""
    input:
        plan=stored_plan,
    output:
        files.receipt("provision"),
    log:
        session.log("provision"),
    localrule: True
    conda:
        "../envs/tools.yaml"
    params:
        step=session.step,
        outdated=session.outdated(files.receipt("provision")),
    shell:
        "{params.step:q} {log:q} provision"


rule stage_environment:
    """Build or repair the trainer's environment with uv."""
    input:
        plan=stored_plan,
        caches=files.receipt("provision"),
    output:
        files.receipt("environment"),
    log:
        session.log("environment"),
    localrule: True
    conda:
        "../envs/tools.yaml"
    params:
        step=session.step,
        outdated=session.outdated(files.receipt("environment")),
    shell:
        "{params.step:q} {log:q} environment"


rule stage_assets:
    """Fetch the hub files that the cache lacks."""
    input:
        plan=stored_plan,
        caches=files.receipt("provision"),
    output:
        files.receipt("assets"),
    log:
        session.log("assets"),
    localrule: True
    conda:
        "../envs/tools.yaml"
    params:
        step=session.step,
        outdated=session.outdated(files.receipt("assets")),
    shell:
        "{params.step:q} {log:q} assets"


rule stage_dataset:
    """Gather, transcode and audit the clips."""
    input:
        plan=stored_plan,
        caches=files.receipt("provision"),
        source=session.before_dataset,
    output:
        files.receipt("dataset"),
    log:
        session.log("dataset"),
    localrule: True
    conda:
        "../envs/tools.yaml"
    threads: os.cpu_count()
    params:
        step=session.step,
        outdated=session.outdated(files.receipt("dataset")),
    shell:
        "{params.step:q} {log:q} dataset {threads}"


rule compare_with_lock:
    """Name each input that differs from the configured lock file."""
    input:
        plan=stored_plan,
        staged=session.staging,
    output:
        files.receipt("lock"),
    log:
        session.log("lock"),
    localrule: True
    conda:
        "../envs/tools.yaml"
    params:
        step=session.step,
        outdated=session.outdated(files.receipt("lock")),
    shell:
        "{params.step:q} {log:q} lock"
