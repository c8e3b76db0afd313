"Saving, joining and opening stores, and the command line, beside megatron-core"
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from fastdata import ByteTextTokenizer, Corpus

from .inputs import megatron_store
from .timing import calling, once, race

# What `fastdata tokenize` does, as a script over megatron-core
TOKENIZE = """
import sys, numpy as np
from megatron.core.datasets.indexed_dataset import IndexedDatasetBuilder
source, out = sys.argv[1:]
builder = IndexedDatasetBuilder(out + '.bin', dtype=np.uint16)
for line in open(source, 'rb'):
    builder.add_document(np.frombuffer(line, 'u1') + np.uint16(3), [len(line)])
builder.finalize(out + '.idx')
"""


def stores(text):
    from megatron.core.datasets.indexed_dataset import IndexedDataset, IndexedDatasetBuilder
    corpus = ByteTextTokenizer(add_eos=True).encode_batch(text.raw.decode().split('\n\n'))
    documents = [[ids] for ids in corpus]
    saved = str(text.tmp / 'saved')
    corpus.save(saved)

    def writing(job, copies=1):
        "A contender that runs `job` on a prefix in an empty folder"
        def run():
            with TemporaryDirectory(dir=text.tmp) as folder:
                return once(lambda: job(f'{folder}/a'), copies * text.mb)()
        return run

    def merge(prefix):
        builder = IndexedDatasetBuilder(f'{prefix}.bin', dtype=np.uint16)
        for _ in range(2): builder.add_index(saved)
        builder.finalize(f'{prefix}.idx')

    def command(*words):
        return writing(lambda prefix: subprocess.run([*words, prefix], check=True, capture_output=True))

    built = writing(lambda prefix: megatron_store(prefix, documents))
    race('`Corpus.save`', writing(corpus.save), {'megatron-core': built}, 'MB/s', rounds=3)

    joined = writing(lambda prefix: Corpus.concat([saved, saved], prefix), 2)
    race('`Corpus.concat` of two stores', joined, {'megatron-core': writing(merge, 2)}, 'MB/s',
         target=None, rounds=3)

    race('`Corpus.open` and its first sequence', calling(lambda: Corpus.open(saved)[0]),
         {'megatron-core': calling(lambda: IndexedDataset(saved)[0])}, 'k/s', target=None, rounds=3)

    ours = command(Path(sys.executable).with_name('fastdata'), 'tokenize', text.path, '--out')
    script = command(sys.executable, '-c', TOKENIZE, text.path)
    race('`fastdata tokenize`', ours, {'a script over megatron-core': script}, 'MB/s', rounds=1)
