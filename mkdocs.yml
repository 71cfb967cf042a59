site_name: sr-agents
theme:
  name: readthedocs
  highlightjs: false  # it loads from a CDN, and Pygments does the job

nav:
  - index.md
  - Using it:
      - choosing-an-agent.md
      - moving-from-sb3.md
      - tasks.md
      - logs.md
      - settings.md
      - envs.md
      - data.md
      - ogbench-data.md
      - checkpoints.md
      - cli.md
      - limits.md
  - Agents:
      - chain-switch.md
      - sf.md
      - sr.md
      - fb.md
      - fb-pi-switch.md
      - paper.md
      - tabular.md
  - Measurements:
      - results.md
      - speed.md
      - benchmarks.md
  - Reference:
      - api.md
      - architecture.md
      - extending.md

# A strict build fails on any warning.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: sphinx
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            show_if_no_docstring: true
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
