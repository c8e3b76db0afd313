"Text pairs to their first batch, and the memory that millions of labelled rows take"
import subprocess
import sys
from functools import cache
from itertools import count

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

import fastdata as fd

from .timing import BS, once, race, row

BERT = 'google-bert/bert-base-uncased'


@cache
def words_of(text):
    words = pa.array(text.raw.decode().split(), pa.large_string())
    return words.filter(pc.match_substring_regex(words, r'^\w{1,14}[.,]?$'))


def random_sentences(text, n, n_words, seed):
    "Runs of the text's own words, of half to one and a half times `n_words`"
    words = words_of(text)
    rng = np.random.default_rng(seed)
    sizes = rng.integers(n_words // 2, n_words * 3 // 2 + 1, n)
    starts = rng.integers(0, len(words) - sizes.max(), n)
    edges = np.append(0, sizes.cumsum())
    chosen = words.take(np.repeat(starts - edges[:-1], sizes) + np.arange(edges[-1]))
    return pc.binary_join(pa.LargeListArray.from_arrays(edges, chosen), pa.scalar(' ', words.type))


def text_pairs(text):
    import datasets
    from torch.utils.data import DataLoader
    from transformers import AutoTokenizer, DataCollatorWithPadding
    n = 100_000
    path = text.tmp / 'pairs.csv'
    csv.write_csv(pa.table(dict(premise=random_sentences(text, n, 20, 0), label=np.arange(n) % 3,
                                hypothesis=random_sentences(text, n, 10, 1))), path)
    theirs = AutoTokenizer.from_pretrained(BERT)
    tok = fd.HFTokenizer(theirs)
    folders = (text.tmp / f'datasets{i}' for i in count())  # so that neither side has a cache

    def ours():
        fd.classification_dls(path, tok, field=('premise', 'hypothesis'), cache=False).one_batch()

    def with_datasets():
        data = datasets.Dataset.from_csv(str(path), cache_dir=str(next(folders)), keep_default_na=False)
        data = data.map(lambda rows: theirs(rows['premise'], rows['hypothesis'], truncation=True),
                        batched=True, remove_columns=['premise', 'hypothesis'])
        train = data.train_test_split(0.1)['train']
        next(iter(DataLoader(train, BS, shuffle=True, collate_fn=DataCollatorWithPadding(theirs))))

    race('A CSV of 100,000 text pairs to the first batch, BERT', once(ours, n / 1e3),
         {'datasets.map and DataCollatorWithPadding': once(with_datasets, n / 1e3)},
         'thousand pairs/s', target=10, rounds=2)


PEAK = """
import re, sys, warnings, fastdata
warnings.simplefilter('ignore')
def status(name): return int(re.search(name + r':\\s*(\\d+)', open('/proc/self/status').read())[1])
def job(path): {call}.one_batch()
job(sys.argv[1])
before = status('VmRSS')
open('/proc/self/clear_refs', 'w').write('5')  # which resets the peak
job(sys.argv[2])
print((status('VmHWM') - before) * 1024)
"""


def peak_bytes(call, small, large):
    "How far a new process's resident memory rises over `call`, once a small one has loaded the code"
    done = subprocess.run([sys.executable, '-c', PEAK.format(call=call), small, large],
                          capture_output=True, text=True, check=True)
    return int(done.stdout)


def write_rows(text, path, n, n_words):
    "A table with a sentence in each of the columns of `n_words`. Returns the bytes of its text."
    size = 0
    schema = pa.schema(dict.fromkeys(n_words, pa.large_string()) | dict(label=pa.int64()))
    with csv.CSVWriter(path, schema) as writer:
        for first in range(0, n, 500_000):
            rows = min(n - first, 500_000)
            columns = {name: random_sentences(text, rows, words, [first, i])
                       for i, (name, words) in enumerate(n_words.items())}
            size += sum(pc.sum(pc.binary_length(column)).as_py() for column in columns.values())
            writer.write(pa.table(columns | dict(label=np.arange(rows) % 3), schema))
    return size


def peak_memory(text, name, n_words):
    if sys.platform != 'linux': return
    n = 3_000_000
    small = text.tmp / 'few.csv'
    large = text.tmp / 'many.csv'
    write_rows(text, small, 1000, n_words)
    size = write_rows(text, large, n, n_words)
    peak = peak_bytes(f'fastdata.{name}(path)', small, large)
    row(f'Peak memory of `{name}`, 3 million rows of {size / n:.0f} bytes', peak / 1e6,
        'twice the text', 2 * size / 1e6, 'MB', 1, 2 * size / peak)
    large.unlink()


def labeled_memory(text):
    for n_words in 10, 24: peak_memory(text, 'classification_dls', dict(text=n_words))


def translation_memory(text): peak_memory(text, 'translation_dls', dict(src=16, trg=16))
