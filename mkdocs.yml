site_name: oarlock
site_dir: build/site
strict: true
use_directory_urls: false
exclude_docs: "*.py\n*.pyc"
validation: {anchors: warn, absolute_links: warn, omitted_files: warn, unrecognized_links: warn}

theme: {name: readthedocs, highlightjs: false}
markdown_extensions: [pymdownx.superfences, pymdownx.highlight: {noclasses: true}, toc: {permalink: true}]
hooks: [docs/site_hooks.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [build/site-source]
          options:
            extensions: [docs/site_hooks.py]
            docstring_style: null
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - index.md
  - Guide:
      - guide/first-steps.md
      - guide/serving.md
      - guide/moving-over.md
      - guide/deploying.md
  - Reference:
      - reference/runtime-api.md
      - reference/threadpool-api.md
      - reference/models.md
      - reference/precision.md
      - reference/cache.md
      - reference/limits.md
      - reference/gpu.md
      - reference/onnx.md
      - reference/formats.md
      - reference/paddle-ops.md
      - reference/hub.md
      - reference/tasks.md
      - reference/scopes.md
      - reference/native.md
      - reference/adopt.md
      - reference/dask.md
      - reference/cli.md
      - reference/onnxruntime.md
      - reference/paddle.md
      - reference/c-api.md
      - reference/install.md
      - reference/examples.md
      - reference/performance.md
  - Internals:
      - internals/architecture.md
      - internals/glossary.md
      - internals/scheduler.md
      - internals/runtime.md
      - internals/adding-an-op.md
      - internals/testing.md
