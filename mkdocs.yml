site_name: bayesdml
site_description: Bayesian neural structural models, with debiased intervals beside the posterior
theme:
  name: readthedocs
  highlightjs: false

nav:
  - Getting started: index.md
  - Using it:
      - Data and formulas: data.md
      - Families: families.md
      - Targets: targets.md
      - Panels and fixed effects: panels.md
      - Difference-in-differences: did.md
      - Instruments: instruments.md
      - Decisions: decisions.md
      - Results: results.md
      - Diagnostics: diagnostics.md
      - Saving: saving.md
      - Simulation studies: study.md
      - From deep-inference or DoubleML: peers.md
  - How it works:
      - Method and assumptions: method.md
      - Coverage: coverage.md
      - Performance: performance.md
      - Architecture: architecture.md
  - API reference: api.md

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: { warn_missing_types: false }
            filters: ["!^_", "!^estimator$"]
            heading_level: 3
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
