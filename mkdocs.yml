site_name: mpfast
use_directory_urls: false  # so that the pages also open from the disk
theme:
  name: readthedocs
  highlightjs: false  # it would be loaded from the network

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Contents: README.md
  - Glossary: glossary.md
  - Tutorials:
      - tutorials/first-run.md
      - tutorials/first-kernel.md
  - Guides:
      - guides/installing.md
      - guides/reading-data.md
      - guides/raw-jungfrau.md
      - guides/checking-decisions.md
      - guides/viewing.md
      - guides/indexing.md
      - guides/pump-probe.md
      - guides/deleting.md
      - guides/training.md
      - guides/single-particles.md
      - guides/python.md
      - guides/cluster.md
      - guides/live.md
      - guides/backends.md
      - guides/adding-a-layout.md
      - guides/card.md
      - guides/card-packets.md
      - guides/reusing-cores.md
      - guides/changing-a-kernel.md
  - Reference:
      - reference/commands.md
      - reference/python.md
      - reference/inputs.md
      - reference/results.md
      - reference/reduced-copy.md
      - reference/live.md
      - reference/single-particles.md
      - reference/simulator.md
      - reference/arithmetic.md
      - reference/cores.md
      - reference/kernels.md
      - reference/network-kernel.md
      - reference/performance.md
      - reference/card-figures.md
      - reference/status.md
  - Explanation:
      - explanation/decision.md
      - explanation/audit.md
      - explanation/live.md
      - explanation/single-particles.md
      - explanation/hardware.md
      - explanation/hardware-tests.md
  - For maintainers:
      - maintaining.md
