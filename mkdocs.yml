site_name: ucxlab
site_dir: build/site
strict: true
use_directory_urls: false
exclude_docs: "*.py"
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            inherited_members: true
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            docstring_options:
              warnings: false
nav:
  - index.md
  - Start: [install.md, tutorial.md, recipes.md, symptoms.md]
  - Trace a program: [recording.md, mpi.md, sites.md, profile.md, waits.md, analysis.md, prediction.md, large.md]
  - Measure: [sweeps.md, tuning.md, clusters.md, bindings.md, uct.md]
  - Show and share: [notebooks.md, timeline.md, datasets.md, logs.md]
  - Reference:
      [api.md, frames.md, limits.md, performance.md, hardware.md, releases.md, format.md, comparison.md, architecture.md]
