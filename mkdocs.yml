site_name: highline
site_description: Exact risk and learning-rate curves of adaptive SGD in high dimensions
strict: true

nav:
  - Start here: index.md
  - Predict a run:
      - Predicting a curve: predicting.md
      - Coming from PyTorch: pytorch.md
      - Your own data: data.md
      - Classifiers: classifiers.md
      - Networks and mixtures: networks.md
      - Forecasts from training logs: logs.md
  - Choose a problem and an algorithm:
      - Problems: problems.md
      - Rules and losses: rules-and-losses.md
      - Batches, momentum and averaging: momentum.md
      - Adam and clipping: adam.md
      - Your own code, and more cores: extending.md
  - Study it:
      - Tuning and frontiers: tuning.md
      - Phase diagrams and the explorer: phases.md
      - Long-time laws: laws.md
      - Checking against real SGD: comparing.md
      - Optimisers and samplers on finite sums: minibatch.md
  - Look up:
      - Command line: command-line.md
      - Equations and conventions: equations.md
      - Limits: limits.md
      - Reference: reference.md
  - The project:
      - Figures: figures.md
      - Validation: validation.md
      - Performance: performance.md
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
