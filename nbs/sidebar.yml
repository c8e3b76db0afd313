website:
  sidebar:
    contents:
      - section: Start here
        contents:
          - index.ipynb
          - migrating.qmd
          - benchmarks.qmd
      - section: Tutorials
        contents:
          - tutorials/01_copy_task.ipynb
          - tutorials/02_byte_lm.ipynb
          - tutorials/03_dataframes.ipynb
          - tutorials/04_ulmfit.ipynb
          - tutorials/05_pretraining.ipynb
          - tutorials/06_translation.ipynb
          - tutorials/07_tagging.ipynb
          - tutorials/08_chat.ipynb
      - section: How-to guides
        contents: guides/*.ipynb
      - section: Reference
        contents:
          - reference/loaders.ipynb
          - reference/datasets.ipynb
          - reference/tokenizers.ipynb
          - reference/preparing.ipynb
          - reference/training.ipynb
          - reference/commands.ipynb
          - formats.qmd
      - section: Internals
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
            contents:
              - tutorials/00_models.ipynb
              - tutorials/00_reference.ipynb
              - tutorials/00_texts.ipynb
          - 20_cli.ipynb
          - 21_upgrade.ipynb
