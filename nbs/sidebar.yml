website:
  sidebar:
    contents:
      - section: Start here
        contents:
          - index.ipynb
          - migrating.qmd
          - benchmarks.qmd
      - section: Tutorials
        contents: tutorials/0[1-9]_*.ipynb
      - section: How-to guides
        contents: guides/*.ipynb
      - section: Reference
        contents:
          - reference/loaders.ipynb
          - reference/datasets.ipynb
          - reference/tokenizers.ipynb
          - reference/preparing.ipynb
          - reference/training.ipynb
          - 20_cli.ipynb
          - formats.qmd
      - section: Internals
        collapsed: true
        contents:
          - section: Common parts
            contents: common/*.ipynb
          - section: Corpus
            contents: corpus/*.ipynb
          - section: Order
            contents: order/*.ipynb
          - section: Sources
            contents: sources/*.ipynb
          - section: Tokenizers
            contents: tokenizers/*.ipynb
          - section: Preparing
            contents: prepare/*.ipynb
          - section: Tasks
            contents: tasks/*.ipynb
          - section: Loading
            contents: loading/*.ipynb
          - section: The fastai face
            contents: learner/*.ipynb
          - section: One-call loaders
            contents: dls/*.ipynb
          - section: The transformers face
            contents: hf/*.ipynb
          - section: Parts of this manual
            contents: tutorials/00_*.ipynb
          - 21_upgrade.ipynb
