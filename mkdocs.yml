site_name: esker
theme:
  name: material
  font: false # the site loads nothing from the network
  features: [content.code.copy, navigation.footer, navigation.indexes]
extra_css: [style.css]
use_directory_urls: false # links also work without a web server
strict: true
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
exclude_docs: |
  __pycache__
  esker-work
  /scripts
hooks: [docs/scripts/mkdocs_hooks.py]
markdown_extensions:
  - pymdownx.arithmatex: { generic: true, inline_syntax: [dollar], block_syntax: [] }
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [kernel, plugins]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: { warn_missing_types: false }
            extensions: [docs/scripts/griffe_extension.py]
            preload_modules: [esker_runtime]
            heading_level: 3
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            line_length: 80
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
nav:
  - Overview: index.md
  - tutorial.md
  - laboratory.md
  - choosing.md
  - How-to guides:
      - Define the problem:
          - variables.md
          - bounds.md
          - constraints.md
          - least-squares.md
          - multiobjective.md
          - noise.md
          - failures.md
      - Run the search:
          - command-line.md
          - programs.md
          - ask-and-tell.md
          - parallel.md
          - store.md
          - spreadsheets.md
          - prediction.md
          - stopping.md
          - control.md
          - batch.md
          - visualization.md
          - integrations.md
      - Change the algorithm:
          - strategies.md
          - writing-a-part.md
          - schedules.md
          - bayesian.md
          - benchmarking.md
  - Concepts:
      - concepts.md
      - equations.md
      - auto.md
      - architecture.md
  - gallery.md
  - Reference:
      - reference/index.md
      - reference/python.md
      - reference/extension.md
      - reference/command.md
      - reference/presets.md
      - Slots: [reference/slots/index.md] # mkdocs_hooks.py adds one page per slot
      - reference/schedule.md
      - reference/hooks.md
  - benchmarks.md
  - changelog.md
