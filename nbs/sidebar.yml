website:
  sidebar:
    contents:
      - index.ipynb
      - section: Tutorials
        contents: tutorials/*.ipynb
      - migrating.qmd
      - formats.qmd
      - benchmarks.qmd
      - 20_cli.ipynb
      - section: Loaders and training
        contents: train/*.ipynb
      - section: Tasks
        contents: tasks/*.ipynb
      - section: Preparing text
        contents: prepare/*.ipynb
      - section: Tokenizers
        contents: tokenizers/*.ipynb
      - section: Corpus
        contents: corpus/*.ipynb
      - section: Order
        contents: order/*.ipynb
      - section: Common parts
        contents: common/*.ipynb
