site_name: highline
site_description: Exact risk and learning-rate curves of adaptive SGD in high dimensions
strict: true

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Predict a run:
      - Predicting a curve: predicting.md
      - Coming from PyTorch: pytorch.md
      - Batches, momentum and averaging: momentum.md
      - Adam and its relatives: adam.md
      - Clipping and sampled rates: clipping.md
      - Your own data: data.md
      - A linear probe in PyTorch: probe.md
      - Forecasts from training logs: logs.md
  - Find the best settings:
      - Tuning: tuning.md
      - Compute-optimal frontiers: frontiers.md
  - Map the phases:
      - Exploring in the browser: explorer.md
      - Phase diagrams: phases.md
      - Long-time laws: laws.md
      - Finite dimension: finite-dimension.md
  - Check against SGD:
      - Running real SGD: simulating.md
      - Error bands and verdicts: comparing.md
  - Go further:
      - Your own rule, update or loss: extending.md
      - More cores and machines: parallel.md
      - Contours and random features: contours.md
      - Optimisers on finite data sets: minibatch.md
      - Mini-batch samplers: samplers.md
  - Look up:
      - Problems: problems.md
      - Rules and losses: rules-and-losses.md
      - Translating exponents: exponents.md
      - Command line: command-line.md
      - Input files: files.md
      - Saved results: saving.md
      - Equations and conventions: equations.md
      - Limits: limits.md
      - Reference: reference.md
      - Reference for your own code: own-code.md
  - See the evidence:
      - Figures: figures.md
      - Validation: validation.md
      - Performance: performance.md
  - Contribute:
      - Architecture: architecture.md

# docs/figures is a link to the folder that also holds the scripts.
exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - pymdownx.arithmatex:
      generic: true
  - pymdownx.highlight
  - pymdownx.snippets:
      base_path: !relative $config_dir
      check_paths: true
  - pymdownx.superfences
  - tables
  - toc:
      permalink: true

extra_javascript:
  - https://cdn.jsdelivr.net/npm/mathjax@3/es5/tex-mml-chtml.js

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            separate_signature: true
            merge_init_into_class: true
            extensions: [docs/signatures.py]
