site_name: napari-dlbr
theme: readthedocs
validation:
  anchors: warn
  omitted_files: warn
nav:
  - A first registration: index.md
  - installing.md
  - napari.md
  - batches.md
  - study.md
  - regions.md
  - quality.md
  - results-elsewhere.md
  - templates.md
  - training.md
  - benchmark.md
  - clusters.md
  - method.md
  - figures.md
  - formats.md
  - api.md
  - reference.md
  - development.md
