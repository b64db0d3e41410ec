rule gate:
    """Like report, but exit non-zero unless all is PASS and release grade."""
    input:
        lambda wildcards: session.always("gate"),
    localrule: True


rule publish:
    """Upload the report, its lock file and chosen checkpoints to the hub."""
    input:
        lambda wildcards: session.publishing(),
    localrule: True


rule write_report:
    """Judge every run, and write the report in each format."""
    input:
        lambda wildcards: session.before_report(),
    output:
        touch(session.marker("report")),
    log:
        "logs/report.log",
    localrule: True
    conda:
        "../envs/tools.yaml"
    params:
        step=session.step,
    shell:
        "{params.step:q} {log:q} report"


rule check_gate:
    """Read the report's verdicts and grade."""
    input:
        lambda wildcards: session.report(),
    output:
        touch(session.marker("gate")),
    log:
        "logs/gate.log",
    localrule: True
    conda:
        "../envs/tools.yaml"
    params:
        step=session.step,
    shell:
        "{params.step:q} {log:q} gate"


rule upload:
    """Upload, and verify by hash."""
    input:
        lambda wildcards: session.report(),
    output:
        touch(session.marker("publish")),
    log:
        "logs/publish.log",
    localrule: True
    conda:
        "../envs/tools.yaml"
    params:
        step=session.step,
    shell:
        "{params.step:q} {log:q} publish"
