site_name: oblong
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
hooks: [docs/hooks.py]
exclude_docs: "*.py"
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            filters: ["!^_", "!^(adopt|fit_rows)$"]
            heading_level: 3
            inherited_members: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
markdown_extensions:
  - tables
  - toc: {permalink: true, toc_depth: 3}
  - pymdownx.arithmatex: {generic: true}
  - pymdownx.superfences
nav:
  - Start: index.md
  - coming-from.md
  - cohort-study.md
  - Methods:
      - least-squares.md
      - standard-errors.md
      - fixed-effects.md
      - panel-studies.md
      - generalized-linear-models.md
      - multinomial.md
      - survival.md
      - model-averaging.md
      - factor-regression.md
      - multiple-imputation.md
      - random-coefficients.md
      - clustering.md
  - Using it:
      - files-and-formulas.md
      - scaling-out.md
      - saved-models.md
      - many-fits-and-tables.md
      - plots-and-reports.md
      - command-line.md
      - api.md
  - Evidence:
      - benchmarks.md
      - studies/least-squares.md
      - studies/fixed-effects.md
      - studies/panel-studies.md
      - studies/generalized-linear-models.md
      - studies/outcomes.md
      - studies/model-averaging.md
      - studies/factor-regression.md
      - studies/multiple-imputation.md
      - studies/random-coefficients.md
      - studies/clustering.md
      - studies/ablation.md
  - architecture.md
