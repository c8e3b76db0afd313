"The benchmark's text in the shapes that the jobs need"
from functools import cached_property
from pathlib import Path

import numpy as np


class Text:
    def __init__(self, path, tmp, pairs=None):
        self.path = Path(path)
        self.tmp = Path(tmp)
        self.pairs = pairs
        self.raw = self.path.read_bytes()
        self.mb = len(self.raw) / 1e6

    @cached_property
    def lines(self): return self.raw.decode().splitlines(keepends=True)

    @cached_property
    def paragraphs(self):
        "As bytes, cut to 1,024"
        return [o.encode()[:1024] for o in self.raw.decode().split('\n\n') if o.strip()]

    def sized(self, mb):
        "A file of about `mb` megabytes: the text's first lines, or the text over and over"
        path = self.tmp / f'{mb}mb.txt'
        size = int(mb * 1e6)
        if not path.exists():
            with open(path, 'wb') as file:
                for _ in range(size // len(self.raw)): file.write(self.raw)
                file.write(self.raw[:self.raw.rfind(b'\n', 0, size % len(self.raw)) + 1])
        return path


def megabytes(texts): return sum(len(o.encode()) for o in texts) / 1e6
def byte_ids(raw): return np.frombuffer(raw, np.uint8).astype(np.uint16) + 3


def megatron_store(prefix, documents):
    "Documents, each a list of sentences of ids, written and opened by megatron-core"
    import torch
    from megatron.core.datasets.indexed_dataset import IndexedDataset, IndexedDatasetBuilder
    builder = IndexedDatasetBuilder(f'{prefix}.bin', dtype=np.uint16)
    for sentences in documents:
        ids = torch.from_numpy(np.concatenate(sentences).astype(np.int64))
        builder.add_document(ids, list(map(len, sentences)))
    builder.finalize(f'{prefix}.idx')
    return IndexedDataset(str(prefix))
