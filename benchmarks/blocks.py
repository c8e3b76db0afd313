"Start-up, memory and padding with 100 million documents, beside version 0.1.0"
import os
import struct
import subprocess
import tarfile
from io import BytesIO
from itertools import islice
from pathlib import Path

import numpy as np

import fastdata as fd

from .scale import watched
from .timing import row

N_DOCUMENTS = 10**8
N_FOR_RELEASED = 10**7  # it would take 9 GB for them all, and is quicker per document on fewer
RELEASED_COMMIT = '1b0bf7a'
MOST_MEGABYTES = 300
SEQ_LEN = 1024
BUDGET = 32768
CHUNK = 10**6
FIRST_BATCH = f'''
def first_batch(store, **options):
    dl = fastdata.lm_dls(store, {SEQ_LEN}, device='cpu', **options).train
    next(iter(dl))
    dl.state_dict()
'''
LAYOUTS = {'packed': 'pack=True', 'by length': f"layout='texts', max_tokens={BUDGET}"}


def sparse_documents(prefix, n, lens):
    "A store of `n` documents of zeros, with lengths drawn from `lens`. Its `.bin` takes no room."
    def chunks():
        rng = np.random.default_rng(0)
        for first in range(0, n, CHUNK): yield first, rng.choice(lens, min(CHUNK, n - first))

    n_bytes = 0
    with open(f'{prefix}.idx', 'wb') as file:
        file.write(struct.pack('<9sQBQQ', b'MMIDIDX', 1, 8, n, n + 1))
        for _, sizes in chunks(): file.write(sizes.astype(np.int32).data)
        for _, sizes in chunks():
            file.write((n_bytes + 2 * (sizes.cumsum() - sizes)).data)
            n_bytes += 2 * int(sizes.sum())
        for first in range(0, n + 1, CHUNK): file.write(np.arange(first, min(first + CHUNK, n + 1)).data)
    with open(f'{prefix}.bin', 'wb') as file: file.truncate(n_bytes)
    return prefix


def stores(text, *sizes):
    "Sparse stores whose documents are as long as the text's paragraphs"
    lens = np.array([len(paragraph) for paragraph in text.paragraphs])
    return [sparse_documents(text.tmp / f'documents{n}', n, lens) for n in sizes]


def remove(*prefixes):
    for prefix in prefixes:
        for suffix in '.idx', '.bin': os.unlink(f'{prefix}{suffix}')


def released_checkout(folder):
    "The checkout of 0.1.0 that FASTDATA_RELEASED names, or else one made from the history, or None"
    if 'FASTDATA_RELEASED' in os.environ: return os.environ['FASTDATA_RELEASED']
    archive = subprocess.run(['git', 'archive', RELEASED_COMMIT, 'fastdata'], capture_output=True,
                             cwd=Path(__file__).parents[1])
    if archive.returncode: return None
    with tarfile.open(fileobj=BytesIO(archive.stdout)) as files: files.extractall(folder, filter='data')
    return folder


def cost(call, store, warm_up, setup='', cwd=None):
    "What `call` costs on `store`, once a first call on `warm_up` has done the importing and compiling"
    return watched(call.format('sys.argv[1]'), store, warm_up, cwd=cwd,
                   setup=f"{setup}\n{call.format('sys.argv[2]')}")


def padding_by_length(corpus):
    "Over the batches of the first five blocks"
    task = fd.DocumentDataset(corpus, SEQ_LEN)
    batches = fd.Loader(task, None, BUDGET, shuffle=True, seed=0).batches_of(0)
    n_blocks = -(-len(task) // task.block_size)
    n_real = 0
    n_all = 0
    for step in islice(batches.plan.steps(), 5 * len(batches.plan) // n_blocks):
        lens = task.lens[batches.order(step, step + 1)]
        n_real += lens.sum()
        n_all += lens.max() * len(lens)
    return 1 - n_real / n_all


def documents(text):
    tiny, warm_up, for_released, store = stores(text, 1000, 2 * CHUNK, N_FOR_RELEASED, N_DOCUMENTS)
    released = released_checkout(text.tmp / 'released')
    for name, options in LAYOUTS.items():
        call = f'first_batch({{}}, {options})'
        job = f'100 million documents, {name}'
        ours = cost(call, store, warm_up, FIRST_BATCH)
        if released is not None:
            theirs = cost(call, for_released, tiny, FIRST_BATCH, cwd=released)
            row(f'{job}: first batch and `state_dict`', N_DOCUMENTS / 1e6 / ours.seconds,
                'version 0.1.0, on 10 million', N_FOR_RELEASED / 1e6 / theirs.seconds, 'Mdocs/s', 5)
        least = cost(call, tiny, tiny, FIRST_BATCH).megabytes
        row(f'{job}: private memory', ours.megabytes, '1,000 documents', least, 'MB',
            ratio=least / ours.megabytes)
        row(f'{job}: private memory beyond that', ours.megabytes - least, 'the most allowed',
            MOST_MEGABYTES, 'MB', 1, MOST_MEGABYTES / (ours.megabytes - least))
    corpus = fd.Corpus.open(store)
    for name, share, most in [('packed', fd.PackedDataset(corpus, SEQ_LEN).padding, 0.1),
                              ('by length', padding_by_length(corpus), 2)]:
        row(f'100 million documents, {name}: padding', 100 * share, 'the most allowed', most, '%', 1,
            most / (100 * share))
    remove(tiny, warm_up, for_released, store)


def footprints(text):
    "The other things that once took memory for each document"
    tiny, store = stores(text, 1000, N_DOCUMENTS)
    setup = '''
tok = fastdata.ByteTextTokenizer(specials=['<mask>', '<cls>', '<sep>'])
def first_batch(task): next(iter(fastdata.Loader(task, shuffle=True)))
'''
    calls = {
        'a shuffled split': 'first_batch(fastdata.LMDataset(fastdata.Corpus.open({}).split(seed=0)[0], 512))',
        'BERT samples': 'first_batch(fastdata.BertDataset(fastdata.Corpus.open({}, tok), 512))'}
    for name, call in calls.items():
        ours, least = (cost(call, each, tiny, setup).megabytes for each in (store, tiny))
        row(f'100 million documents, {name}: private memory beyond that for 1,000', ours - least,
            'the most allowed', MOST_MEGABYTES, 'MB', 1, MOST_MEGABYTES / (ours - least))
    remove(tiny, store)
