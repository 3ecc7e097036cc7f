"""The rules are in workflow/. Run: snakemake --cores all"""


include: "workflow/main.smk"


rule all:
    """Train what is missing, write reports/<suite> and show the runs in MLflow."""
    default_target: True
    input:
        REPORT,
