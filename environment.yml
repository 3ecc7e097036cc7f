# conda env create -f environment.yml && conda activate replaybench
name: replaybench
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - git
  - pip:
      - --constraint constraints.txt
      - --editable .[dev]
