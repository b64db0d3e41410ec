include: "workflow/Snakefile"


# Snakemake forgets the default target of a file that it includes.
workflow.default_target = "report"
