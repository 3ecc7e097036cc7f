# Each stage leaves a stamp: a digest of what it read and wrote. A table or figure that the results
# do not allow is left empty by `touch`, and removed when the call ends.


def shown(stage):
    """Its outputs. `snakemake --report` holds each table and figure, by study."""
    for file in needs.outputs(stage):
        folder, name = file.split("/")[-2:]
        if folder in ("tables", "figures"):
            study, _, kind = name.rpartition("-")
            yield report(update(file), category=study, subcategory=folder, labels={"file": kind})
        else:
            yield update(file)


rule aggregate:
    """Gather records into results.csv, verdicts.csv, claims.csv, curves.csv and metrics.json."""
    input:
        lambda wildcards: needs.runs(),
        lambda wildcards: needs.unless_current("aggregate"),
    output:
        *shown("aggregate"),
        f"{STAMPS}/aggregate",
    log:
        f"{LOGS}/aggregate/{SUITE}.log",
    localrule: True
    shell:
        "{JOB} aggregate {CALL} {SUITE} 2>&1 | tee {log:q} && touch {output:q}"


rule tables:
    """Write the LaTeX tables."""
    input:
        f"{RESULTS}/results.csv",
        needs.unless_current("tables"),
    output:
        *shown("tables"),
        f"{STAMPS}/tables",
    log:
        f"{LOGS}/tables/{SUITE}.log",
    localrule: True
    shell:
        "{JOB} tables {CALL} {SUITE} 2>&1 | tee {log:q} && touch {output:q}"


rule figures:
    """Draw the figures, as PDF and PNG."""
    input:
        f"{RESULTS}/results.csv",
        needs.unless_current("figures"),
    output:
        *shown("figures"),
        f"{STAMPS}/figures",
    log:
        f"{LOGS}/figures/{SUITE}.log",
    localrule: True
    shell:
        "{JOB} figures {CALL} {SUITE} 2>&1 | tee {log:q} && touch {output:q}"


rule page:
    """Write index.html and, where TeX is installed, a PDF of everything."""
    input:
        rules.tables.output,
        rules.figures.output,
        needs.unless_current("page"),
    output:
        update(f"{RESULTS}/index.html"),
        f"{STAMPS}/page",
    log:
        f"{LOGS}/page/{SUITE}.log",
    localrule: True
    shell:
        "{JOB} page {CALL} {SUITE} 2>&1 | tee {log:q}"


rule track:
    """Send MLflow the suite's runs that it lacks."""
    input:
        f"{RESULTS}/index.html",
        needs.unless_current("track"),
    output:
        touch(f"{STAMPS}/track"),
    log:
        f"{LOGS}/track/{SUITE}.log",
    localrule: True
    shell:
        "{JOB} track {CALL} {SUITE} 2>&1 | tee {log:q}"
