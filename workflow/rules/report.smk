# Each stage leaves a stamp: a digest of what it read and wrote. A table or figure that the results
# do not allow is left empty by `touch`, and removed when the build ends.


def outputs_of(stage):
    """Yield a stage's outputs, with tables and figures marked for `snakemake --report`."""
    for file in rule_inputs.report_outputs(stage):
        folder, name = file.split("/")[-2:]
        if folder in ("tables", "figures"):
            study, _, kind = name.rpartition("-")
            yield report(update(file), category=study, subcategory=folder, labels={"file": kind})
        else:
            yield update(file)


rule aggregate:
    """Gather records into results.csv, verdicts.csv, claims.csv, curves.csv and metrics.json."""
    input:
        runs=lambda wildcards: rule_inputs.runs(),
        force=lambda wildcards: rule_inputs.force_if_stale("aggregate"),
    output:
        *outputs_of("aggregate"),
        f"{STAMPS}/aggregate",
    log:
        f"{LOGS}/aggregate/{SUITE}.log",
    localrule: True
    shell:
        "{JOB} aggregate {BUILD} {SUITE} 2>&1 | tee {log:q} && touch {output:q}"


rule tables:
    """Write the LaTeX tables."""
    input:
        results=f"{RESULTS}/results.csv",
        force=rule_inputs.force_if_stale("tables"),
    output:
        *outputs_of("tables"),
        f"{STAMPS}/tables",
    log:
        f"{LOGS}/tables/{SUITE}.log",
    localrule: True
    shell:
        "{JOB} tables {BUILD} {SUITE} 2>&1 | tee {log:q} && touch {output:q}"


rule figures:
    """Draw the figures, as PDF and PNG."""
    input:
        results=f"{RESULTS}/results.csv",
        force=rule_inputs.force_if_stale("figures"),
    output:
        *outputs_of("figures"),
        f"{STAMPS}/figures",
    log:
        f"{LOGS}/figures/{SUITE}.log",
    localrule: True
    shell:
        "{JOB} figures {BUILD} {SUITE} 2>&1 | tee {log:q} && touch {output:q}"


rule page:
    """Write index.html and, where TeX is installed, a PDF of everything."""
    input:
        tables=rules.tables.output,
        figures=rules.figures.output,
        force=rule_inputs.force_if_stale("page"),
    output:
        update(f"{RESULTS}/index.html"),
        f"{STAMPS}/page",
    log:
        f"{LOGS}/page/{SUITE}.log",
    localrule: True
    shell:
        "{JOB} page {BUILD} {SUITE} 2>&1 | tee {log:q}"


rule track:
    """Send MLflow the suite's runs that it lacks."""
    input:
        page=f"{RESULTS}/index.html",
        force=rule_inputs.force_if_stale("track"),
    output:
        touch(f"{STAMPS}/track"),
    log:
        f"{LOGS}/track/{SUITE}.log",
    localrule: True
    shell:
        "{JOB} track {BUILD} {SUITE} 2>&1 | tee {log:q}"
