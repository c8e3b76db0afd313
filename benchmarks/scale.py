"Memory, very large stores, clusters, and what the loader is worth in training"
import struct
import subprocess
import sys
from itertools import islice
from statistics import median
from time import perf_counter
from typing import NamedTuple

import numpy as np
import torch
from fastai.text.all import LMDataLoader

import fastdata as fd
from fastdata.tutorials.models import TinyPacked, TinyTransformer

from .inputs import byte_ids
from .timing import race, row

# For a new process on Linux: prints the seconds that `job` takes, and the most private memory in MB
WATCHED = '''
import gc, re, sys, threading, time, fastdata
def private():
    return int(re.search(r'RssAnon:\\s*(\\d+)', open('/proc/self/status').read())[1]) / 1e3
peak = 0
def watch():
    global peak
    while True: peak = max(peak, private()); time.sleep(0.005)
{setup}
gc.collect()
threading.Thread(target=watch, daemon=True).start()
start = time.perf_counter()
{job}
print(time.perf_counter() - start, max(peak, private()))
'''
FIRST_BATCH = '''
def first_batch(prefix, resume):
    dl = fastdata.BatchDL(fastdata.LMDataset(fastdata.Corpus.open(prefix), 512), shuffle=True)
    if resume: dl.load_state_dict(dl.state_dict() | dict(done=len(dl) * 9 // 10 * dl.bs))
    return next(iter(dl))
first_batch(sys.argv[2], True)  # so that importing and compiling stay out of the time
'''


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def watched(job, *args, setup='', runs=1, cwd=None):
    "The median cost of the code `job`, in new processes, with the fastdata in `cwd` if it has one"
    code = WATCHED.format(setup=setup, job=job)
    command = [sys.executable, '-Wignore', '-c', code, *map(str, args)]
    costs = [map(float, subprocess.check_output(command, cwd=cwd).split()) for _ in range(runs)]
    return Cost(*map(median, zip(*costs)))


def memory(text):
    fd.pre_tokenize(['a'], 'openai-community/gpt2', text.tmp / 'gpt2')
    for name, tok in [('bytes', 'fastdata.ByteTextTokenizer()'),
                      ('GPT-2', 'fastdata.Corpus.open(sys.argv[3]).tok')]:
        job = f'fastdata.pre_tokenize(sys.argv[1], {tok}, sys.argv[2])'
        small, large = (watched(job, text.sized(mb), text.tmp / 'big', text.tmp / 'gpt2').megabytes
                        for mb in (200, 2000))
        row(f'Private memory for a 2 GB source, {name}', large, 'for 200 MB', small, 'MB', 0.8,
            small / large)
    for path in text.sized(2000), *text.tmp.glob('big.*'): path.unlink()


def sparse_store(prefix, n_tokens, length=1000):
    "A store of zeros, in documents of `length`, whose `.bin` takes no room"
    n = n_tokens // length
    with open(f'{prefix}.bin', 'wb') as file: file.truncate(2 * n_tokens)
    with open(f'{prefix}.idx', 'wb') as file:
        file.write(struct.pack('<9sQBQQ', b'MMIDIDX', 1, 8, n, n + 1))
        for array in np.full(n, length, np.int32), np.arange(n) * 2 * length, np.arange(n + 1):
            file.write(array.data)
    return prefix


def huge(text):
    warm_up, *stores = (sparse_store(text.tmp / f'sparse{n}', n) for n in (10**6, 10**7, 10**10))
    for name, resume in ('open, shuffle, first batch', False), ('resume at 90%', True):
        job = f'first_batch(sys.argv[1], {resume})'
        small, large = (watched(job, store, warm_up, setup=FIRST_BATCH, runs=5) for store in stores)
        row(f'10 billion tokens: {name}', 1e3 * large.seconds, '10 million tokens',
            1e3 * small.seconds, 'ms', 0.5, small.seconds / large.seconds)
        row('Its private memory', large.megabytes, '10 million tokens', small.megabytes, 'MB',
            ratio=small.megabytes / large.megabytes)


def split_slowly(line):
    "A single-threaded tokenizer in Python"
    return [word[i:i + 3] for word in line.split() for i in range(0, len(word), 3)]


def cluster(text):
    from distributed import Client, LocalCluster

    from .preparing import to_store
    tok = fd.VocabTokenizer(split=split_slowly).fit(text.lines[:2000])
    path = text.sized(72)
    options = dict(threads_per_worker=1, dashboard_address=None)
    with (LocalCluster(n_workers=1, **options) as small, Client(small) as one,
          LocalCluster(n_workers=2, **options) as large, Client(large) as two):
        race('Tokenizing on two Dask workers', to_store(text, path, tok, 72, executor=two),
             {'one worker': to_store(text, path, tok, 72, executor=one)}, 'MB/s', 1.7, rounds=3)


def steps(loader, model, n):
    "A contender that counts the thousands of targets scored in `n` steps of training"
    def run():
        optimizer = torch.optim.AdamW(model.parameters())
        loss_func = fd.ScoredLoss()
        n_scored = 0
        start = perf_counter()
        for *inputs, y in islice(loader, n):
            loss_func(model(*(x.as_subclass(torch.Tensor) for x in inputs)), y).backward()
            optimizer.step()
            optimizer.zero_grad()
            n_scored += int((y != -100).sum())
        return n_scored / 1e3 / (perf_counter() - start)
    return run


def training(text):
    corpus = fd.Corpus.from_seqs(map(byte_ids, text.paragraphs))
    sizes = dict(vocab_size=259, seq_len=512, width=128)
    model = TinyTransformer(**sizes)
    documents = fd.DocumentDataset(corpus, 512)
    at_random = fd.BatchDL(documents, 16, shuffle=True, sort=False)
    peer = {'random padded batches': steps(at_random, model, 10)}
    packed = fd.BatchDL(fd.PackedDataset(corpus, 512), 8, shuffle=True)
    by_length = fd.BatchDL(documents, None, 4096, shuffle=True)
    race('Training, real tokens: packed', steps(packed, TinyPacked(**sizes), 10), peer, 'ktok/s', 2)
    race('Training, real tokens: by length', steps(by_length, model, 20), peer, 'ktok/s', 2)
    race('Training, real tokens: packed', steps(packed, TinyPacked(**sizes), 10),
         {'grouped by length': steps(by_length, model, 10)}, 'ktok/s', None)

    tensors = list(map(torch.from_numpy, np.array_split(corpus.tokens.astype(np.int64), 8000)))
    ours = fd.BatchDL(fd.LMDataset(corpus, 512), 8, shuffle=True)
    theirs = LMDataLoader(tensors, bs=8, seq_len=512, num_workers=0)
    race('Training on full windows', steps(ours, model, 10),
         {'`LMDataLoader`': steps(theirs, model, 10)}, 'ktok/s', None)
