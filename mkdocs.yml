site_name: epiloom
hooks: [docs/outside_pages.py]
exclude_docs: |
  outside_pages.py
  __pycache__/
use_directory_urls: false # so that the site opens from a folder
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

theme: { name: mkdocs, highlightjs: false }
markdown_extensions:
  - codehilite: { noclasses: true, guess_lang: false }

nav:
  - Start:
      - Overview: index.md
      - tutorial.md
      - equivalents.md
      - commands.md
      - python.md
  - Models:
      - models.md
      - data.md
      - observations.md
      - latents.md
      - calendar.md
      - composition.md
      - reproduction.md
  - Fitting:
      - fitting.md
      - fits.md
      - filters.md
      - events.md
  - Forecasting:
      - forecasts.md
      - scenarios.md
      - backtests.md
      - scores.md
  - Parts:
      - state-transition.md
      - mcmc.md
      - pieces.md
  - Inside:
      - methods.md
      - inference.md
      - performance.md
      - architecture.md
      - development.md
  - Examples:
      - examples/baltimore/README.md
      - examples/flusight/README.md
      - examples/italy/README.md
      - examples/measles/README.md
      - examples/us_ages/README.md
      - examples/two_strains/README.md
      - examples/three_units/README.md
      - examples/hagelloch/README.md
