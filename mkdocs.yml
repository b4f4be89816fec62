site_name: kinestack
site_description: Analysis of image stacks on a GPU or a CPU
strict: true
use_directory_urls: false  # The pages then open from a folder, without a server.

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # The site requests nothing from other hosts.
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      # As GitHub makes them, so that a link to a heading works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

hooks: [tests/manual/site_hook.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [engine]
          options:
            docstring_style: numpy
            docstring_section_style: list
            extensions: [tests/manual/site_hook.py:Readable]
            filters: ["!^_"]
            heading_level: 3
            line_length: 90
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Tutorials:
      - Hidden relief: tutorials/hidden-relief.md
      - A drying study: tutorials/drying-study.md
      - A beam's modes: tutorials/beam-modes.md
      - A batch on a GPU: tutorials/gpu-batch.md
  - Methods:
      - Dynamic speckle:
          - speckle.md
          - regions.md
          - activity.md
          - lsci.md
          - histories.md
          - pca.md
      - Vibration and sound:
          - vibration.md
          - motion.md
          - materials.md
          - sound.md
          - learned-sound.md
          - magnify.md
          - pyramids.md
      - Flow:
          - flow.md
          - texture.md
      - Volumes:
          - tensor.md
          - volume-sets.md
      - Radar:
          - sar.md
  - Data and running:
      - Input:
          - files.md
          - arrays.md
          - time.md
          - recordings.md
          - flaws.md
      - Running:
          - commands.md
          - large-data.md
          - batches.md
          - studies.md
          - embedding.md
          - performance.md
      - Output:
          - results.md
          - figures.md
          - notebooks.md
          - napari.md
  - Reference:
      - Commands and options: options.md
      - Python:
          - reference/kinestack.md
          - reference/io.md
          - reference/speckle.md
          - reference/pca.md
          - reference/vibration.md
          - reference/learn.md
          - reference/magnify.md
          - reference/pyramid.md
          - reference/flow.md
          - reference/texture.md
          - reference/tensor.md
          - reference/sar.md
          - reference/simulate.md
          - reference/results.md
          - reference/backend.md
  - For developers:
      - architecture.md
      - kernels.md
      - testing.md
      - gpu-checks.md
      - benchmarks.md
