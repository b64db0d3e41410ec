def stored_plan(wildcards):
    """Every step reads the plan. Each command writes it anew, so its time must not count."""
    return ancient(session.stored_plan())
