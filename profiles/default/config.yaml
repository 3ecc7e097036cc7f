cores: all
scheduler: greedy
keep-going: true
# A file's name says whether it is current, and workers lock each run themselves. Snakemake's own
# lock would outlive a killed process and block the next call.
rerun-triggers: [mtime]
rerun-incomplete: true
nolock: true
# A job's inputs differ once it has finished, which `--summary` would call a change.
drop-metadata: true
