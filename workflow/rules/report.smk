rule gate:
    """Like report, but exit non-zero unless all is PASS and release grade."""
    input:
        files.receipt("gate"),
    localrule: True


rule publish:
    """Upload the report, its lock file and chosen checkpoints to the hub."""
    input:
        files.receipt("publish"),
    localrule: True


rule judge:
    """Judge a run's latest attempt by its logs and its ending."""
    input:
        plan=stored_plan,
        latest=session.latest,
    output:
        files.judgement("{run}"),
    log:
        session.log("judge/{run}"),
    localrule: True
    conda:
        "../envs/tools.yaml"
    params:
        step=session.step,
        attempt=session.attempt,
        outdated=session.judgement_outdated,
    shell:
        "{params.step:q} {log:q} judge {wildcards.run:q} {params.attempt}"


rule check:
    """Apply the checks, such as the baseline and the canary, and give each run its verdict."""
    input:
        plan=stored_plan,
        judgements=session.judgements,
        training=session.training,
    output:
        files.verdicts,
    log:
        session.log("check"),
    localrule: True
    conda:
        "../envs/tools.yaml"
    params:
        step=session.step,
        outdated=session.outdated(files.verdicts),
    shell:
        "{params.step:q} {log:q} check"


rule write_report:
    """Write the report in each format."""
    input:
        plan=stored_plan,
        verdicts=files.verdicts,
    output:
        [
            report(str(path), caption=f"../report/{path.name}.rst", category="Validation")
            for path in session.bundled()
        ],
        [path for path in files.report if path not in session.bundled()],
    log:
        session.log("report"),
    localrule: True
    conda:
        "../envs/tools.yaml"
    params:
        step=session.step,
        outdated=session.outdated(files.report[0]),
    shell:
        "{params.step:q} {log:q} report"


rule check_gate:
    """Read the report's verdicts and grade."""
    input:
        plan=stored_plan,
        report=rules.write_report.output,
    output:
        files.receipt("gate"),
    log:
        session.log("gate"),
    localrule: True
    conda:
        "../envs/tools.yaml"
    params:
        step=session.step,
        outdated=session.outdated(files.receipt("gate")),
    shell:
        "{params.step:q} {log:q} gate"


rule upload:
    """Upload, and verify by hash."""
    input:
        plan=stored_plan,
        report=rules.write_report.output,
    output:
        files.receipt("publish"),
    log:
        session.log("publish"),
    localrule: True
    conda:
        "../envs/tools.yaml"
    params:
        step=session.step,
        outdated=session.outdated(files.receipt("publish")),
    shell:
        "{params.step:q} {log:q} publish"
