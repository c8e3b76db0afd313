"The benchmark's text in the shapes that the jobs need"
import json
import sysconfig
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from .timing import SL


class Text:
    def __init__(self, path, tmp, pairs=None, only=''):
        self.path, self.tmp, self.pairs, self.only = Path(path), Path(tmp), pairs, only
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
        path, size = self.tmp / f'{mb}mb.txt', int(mb * 1e6)
        if not path.exists():
            with open(path, 'wb') as file:
                for _ in range(size // len(self.raw)): file.write(self.raw)
                file.write(self.raw[:self.raw.rfind(b'\n', 0, size % len(self.raw)) + 1])
        return path


class Variant:
    "One input of the sweep, saved in each form that a feature reads"
    def __init__(self, name, raw, folder, sl=SL, split='whitespace'):
        self.name, self.raw, self.folder, self.sl, self.split = name, raw, folder, sl, split
        self.mb, self.n_words, self.splitter = len(raw) / 1e6, sl // 4, list if split == 'chars' else str.split
        folder.mkdir()

    def saved(self, name, content):
        (self.folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return self.folder / name

    def widen(self):
        "The bare copy: its bytes, already in memory, as two-byte ids"
        return np.add(np.frombuffer(self.raw, np.uint8), 3, dtype=np.uint16)

    @cached_property
    def path(self): return self.saved('a.txt', self.raw)
    @cached_property
    def lines(self): return [o.decode() for o in self.raw.splitlines(keepends=True)]

    @cached_property
    def part(self):
        "The first tenth, but 100 kB at least, for jobs whose peers loop over words"
        raw = self.raw[:max(len(self.raw) // 10, 10**5)].decode(errors='ignore').encode()
        return Variant(self.name, raw, self.folder / 'part', self.sl, self.split)

    @cached_property
    def sentences(self):
        "Runs of words, of any length that fits in `n_words`"
        words = [o for o in self.splitter(self.raw.decode()) if o.strip()]
        cuts = np.random.default_rng(0).integers(1, self.n_words - 2, len(words)).cumsum()
        return [words[a:b] for a, b in pairwise([0, *cuts[cuts < len(words)]])]

    @cached_property
    def frame(self):
        texts = [(' ' * (self.split != 'chars')).join(o) for o in self.sentences]
        return pd.DataFrame({'text': texts, 'label': [f'class {len(o) % 5}' for o in texts]})

    @cached_property
    def csv(self): return self.saved('a.csv', self.frame.to_csv(index=False))
    @cached_property
    def parquet(self): return self.saved('a.parquet', self.frame.to_parquet())
    @cached_property
    def jsonl(self): return self.saved('a.jsonl', '\n'.join(map(json.dumps, self.frame.to_dict('records'))))
    @cached_property
    def parallel(self): return [self.saved(f'train.{o}', '\n'.join(self.frame.text)) for o in ('en', 'de')]

    @cached_property
    def conll(self):
        return self.saved('a.conll', '\n'.join(''.join(f'{w}\tT{len(w) % 9}\n' for w in o) for o in self.sentences))


def variants(text):
    "Ten megabytes of the text, the text at other sizes and in other rows, and texts of other kinds"
    rng, usual = np.random.default_rng(0), text.sized(10).read_bytes()
    han = (0x4E00 + rng.zipf(1.2, 4_000_000) % 5000).astype('<u4')
    han[rng.random(len(han)) < 0.05] = 10
    code = b''.join(o.read_bytes() for o in sorted(Path(sysconfig.get_path('stdlib')).glob('*.py')))
    for name, raw, options in [
            ('usual', usual, {}), ('tiny', text.sized(0.1).read_bytes(), {}), ('ten times', usual * 10, {}),
            ('short rows', usual, dict(sl=32)), ('long rows', usual, dict(sl=4096)),
            ('Chinese', han.tobytes().decode('utf-32-le').encode(), dict(split='chars')), ('source code', code, {}),
            ('one line', usual.replace(b'\n', b' '), {})]:
        with TemporaryDirectory(dir=text.tmp) as tmp: yield Variant(name, raw, Path(tmp, 'files'), **options)


def megabytes(texts): return sum(len(o.encode()) for o in texts) / 1e6
def byte_ids(raw): return np.frombuffer(raw, np.uint8).astype(np.uint16) + 3


def megatron_store(prefix, documents):
    "Documents, each a list of sentences of ids, written and opened by megatron-core"
    import torch
    from megatron.core.datasets.indexed_dataset import IndexedDataset, IndexedDatasetBuilder
    builder = IndexedDatasetBuilder(f'{prefix}.bin', dtype=np.uint16)
    for sentences in documents:
        builder.add_document(torch.from_numpy(np.concatenate(sentences).astype(np.int64)), list(map(len, sentences)))
    builder.finalize(f'{prefix}.idx')
    return IndexedDataset(str(prefix))
