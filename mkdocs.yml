# `make docs` builds the manual into site/. `mkdocs serve` serves it, with search.
site_name: replaybench
site_description: Reproduce continual-learning papers, and test a new method against them on equal terms.
use_directory_urls: false
hooks: [tools/site_layout.py]  # so paths below start at the repository's root
watch: [README.md, src]

strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # the site loads nothing from the network
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]

extra_css: [docs/site.css]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: ["!^_"]
            heading_level: 2
            members_order: source
            separate_signature: true
            show_if_no_docstring: true
            show_labels: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

markdown_extensions:
  - pymdownx.escapeall
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

nav:
  - Home: README.md
  - Tutorial:
      - Your own method and data: docs/own-method.md
  - How-to guides:
      - Write a plugin: docs/extending.md
      - Port a method: docs/porting.md
      - Use your own data: docs/data.md
      - Run a smoke test: docs/smoke.md
      - Use GPUs and clusters: docs/clusters.md
      - Use Python, and analyse runs: docs/analysis.md
      - Make tables and figures: docs/tables-figures.md
      - Track with DVC and MLflow: docs/tracking.md
      - Verify and submit: docs/review.md
      - Troubleshoot: docs/faults.md
  - The papers:
      - Results: docs/results.md
      - Online replay (ER-ACE): docs/methods.md
      - Exemplar selection (CARES): docs/selection.md
      - Exemplar-free learning (EFC): docs/exemplar-free.md
      - Budgeted learning (DietCL): docs/budgeted.md
      - Test-time adaptation (ARC): docs/test-time.md
      - Multi-epoch benchmarks: docs/multi-epoch.md
      - Pretrained models: docs/pretrained.md
      - How results are judged: docs/verdicts.md
      - Full report: reports/cpu/report.md
  - Reference:
      - Commands and settings: docs/settings.md
      - All methods: docs/all-methods.md
      - Python API: docs/api.md
      - Plugin API: docs/plugin-api.md
      - Files and formats: docs/formats.md
      - What is trained again: docs/retraining.md
      - Performance: docs/performance.md
      - Architecture: docs/architecture.md
      - Glossary: docs/glossary.md
      - Changelog: CHANGELOG.md
      - Contributing: CONTRIBUTING.md
