site_name: ncore
theme:
  name: material
  font: false  # or the pages would load fonts from another host
nav:
  - index.md
  - Tutorials:
      - tutorials/benchmark.md
      - tutorials/own-tables.md
      - tutorials/forecast.md
  - Guides:
      - guides/install.md
      - guides/read-tables.md
      - guides/predict.md
      - guides/text.md
      - guides/forecast.md
      - guides/compare.md
      - guides/links.md
  - Method:
      - method/scorer.md
      - method/refiner.md
      - method/paper-scorer.md
      - method/estimates.md
      - method/time.md
      - method/links.md
  - results.md
  - Reference:
      - reference/dashboard.md
      - reference/commands.md
      - reference/api.md
      - reference/files.md
      - reference/schema.md
      - reference/datasets.md
      - reference/storage.md
      - reference/glossary.md
      - architecture.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            separate_signature: true
            show_signature_annotations: true
            heading_level: 3
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
