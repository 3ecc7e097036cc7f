# A report is drafted in the call's folder, and copied to reports/ once it is whole.

DRAFT = f"{CALL}/report"


rule aggregate:
    """Gather records into results.csv, verdicts.csv, claims.csv and metrics.json."""
    input:
        needs.runs(),
    output:
        f"{DRAFT}/results.csv",
    log:
        f"logs/report/{SUITE}-aggregate.log",
    localrule: True
    shell:
        "{JOB} aggregate {CALL} 2>&1 | tee {log:q}"


rule tables:
    """Write the LaTeX tables."""
    input:
        rules.aggregate.output,
    output:
        directory(f"{DRAFT}/tables"),
    log:
        f"logs/report/{SUITE}-tables.log",
    localrule: True
    shell:
        "{JOB} tables {CALL} 2>&1 | tee {log:q}"


rule figures:
    """Draw the figures, as PDF and PNG."""
    input:
        rules.aggregate.output,
    output:
        directory(f"{DRAFT}/figures"),
    log:
        f"logs/report/{SUITE}-figures.log",
    localrule: True
    shell:
        "{JOB} figures {CALL} 2>&1 | tee {log:q}"


rule page:
    """Write index.html and, where TeX is installed, a PDF of everything."""
    input:
        rules.tables.output,
        rules.figures.output,
    output:
        f"{DRAFT}/index.html",
    log:
        f"logs/report/{SUITE}-page.log",
    localrule: True
    shell:
        "{JOB} page {CALL} 2>&1 | tee {log:q}"


rule publish:
    """Bring reports/<suite> up to date."""
    input:
        needs.publish(),
    output:
        update(f"reports/{SUITE}/index.html"),
    localrule: True
    shell:
        "{JOB} publish {CALL}"


rule track:
    """Send MLflow the runs that it lacks."""
    input:
        f"reports/{SUITE}/index.html",
    output:
        touch(f"{CALL}/tracked"),
    log:
        f"logs/report/{SUITE}-mlflow.log",
    localrule: True
    shell:
        "{JOB} track {CALL} 2>&1 | tee {log:q}"
