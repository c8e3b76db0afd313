project:
  output-dir: _docs

website:
  title: "fastdata"
  site-url: "/"
  description: "Text in, training batches out, at close to memory speed, for fastai and plain PyTorch"
  repo-branch: main
  repo-url: ""

format-links:
  - html
  - format: commonmark
    text: Markdown
