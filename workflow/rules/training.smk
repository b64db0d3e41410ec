rule preflight:
    """Stage, and run every check that can be run before the queue."""
    input:
        files.receipt("preflight"),
    localrule: True


rule train:
    """Train every run that is due."""
    input:
        session.training,
    localrule: True


rule check_staged:
    """Count the clips, and let the trainer compose its config."""
    input:
        plan=stored_plan,
        caches=files.receipt("provision"),
        staged=session.staging,
    output:
        files.receipt("preflight"),
    log:
        session.log("preflight"),
    localrule: True
    conda:
        "../envs/tools.yaml"
    params:
        step=session.step,
        outdated=session.outdated(files.receipt("preflight")),
    shell:
        "{params.step:q} {log:q} preflight"


# With no run due there is no such rule, so that not even --forceall trains a finished run again.
if session.validation.pending:

    rule train_runs:
        """Submit or pick up every due run, and wait for them all in one process."""
        input:
            plan=stored_plan,
            preflight=session.before_training,
        output:
            files.training,
            [files.latest(run) for run in session.due.runs],
        log:
            session.log("train"),
        localrule: True
        conda:
            "../envs/tools.yaml"
        threads: session.engine.cores
        params:
            step=session.step,
            runs=session.due.runs,
            outdated=session.outdated(files.training),
        shell:
            "{params.step:q} {log:q} train {threads} {params.runs:q}"
