"Memory, very large stores, clusters, and what the loader is worth in training"
import struct
import subprocess
import sys
from itertools import islice
from statistics import median

import numpy as np
import torch
from fastai.text.all import LMDataLoader

from fastdata import BatchDL, Corpus, DocumentDataset, LMDataset, PackedDataset, VocabTokenizer, pre_tokenize
from fastdata.tutorials.models import TinyPacked, TinyTransformer

from .inputs import byte_ids
from .timing import once, race, row

# Run in a new process: prints the seconds that `job` takes, and the most private memory in MB (Linux only)
WATCHED = '''
import gc, re, sys, threading, time, fastdata
def private(): return int(re.search(r'RssAnon:\\s*(\\d+)', open('/proc/self/status').read())[1]) / 1e3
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
    if resume: dl.load_state_dict(dl.state_dict() | dict(step=len(dl) * 9 // 10))
    return next(iter(dl))
first_batch(sys.argv[2], True)  # imports and compiled code are the same at any size, so they stay out of the time
'''


def watched(job, *args, setup='', runs=1):
    command = [sys.executable, '-Wignore', '-c', WATCHED.format(setup=setup, job=job), *map(str, args)]
    return [median(map(float, o)) for o in zip(*(subprocess.check_output(command).split() for _ in range(runs)))]


def memory(text):
    for name, tok in ('bytes', 'fastdata.ByteTextTokenizer()'), ('GPT-2', "fastdata.Corpus.open(sys.argv[3]).tok"):
        if name != 'bytes': pre_tokenize(['a'], 'openai-community/gpt2', text.tmp / 'gpt2')
        small, large = (watched(f'fastdata.pre_tokenize(sys.argv[1], {tok}, sys.argv[2])', text.sized(mb),
                                text.tmp / 'big', text.tmp / 'gpt2')[1] for mb in (200, 2000))
        row(f'Private memory for a 2 GB source, {name}', large, 'for 200 MB', small, 'MB', 0.8, small / large)
    for path in text.sized(2000), *text.tmp.glob('big.*'): path.unlink()


def sparse_store(prefix, n_tokens, length=1000):
    "A store of zeros, in documents of `length`, whose `.bin` takes no room"
    n = n_tokens // length
    with open(f'{prefix}.bin', 'wb') as file: file.truncate(2 * n_tokens)
    with open(f'{prefix}.idx', 'wb') as file:
        file.write(struct.pack('<9sQBQQ', b'MMIDIDX', 1, 8, n, n + 1))
        for array in np.full(n, length, np.int32), np.arange(n) * 2 * length, np.arange(n + 1): file.write(array.data)
    return prefix


def huge(text):
    warm, small, large = (sparse_store(text.tmp / f'sparse{n}', n) for n in (10**6, 10**7, 10**10))
    for job, resume in ('open, shuffle, first batch', False), ('resume at 90%', True):
        (t_small, m_small), (t_large, m_large) = (
            watched(f'first_batch(sys.argv[1], {resume})', o, warm, setup=FIRST_BATCH, runs=5) for o in (small, large))
        row(f'10 billion tokens: {job}', 1e3 * t_large, '10 million tokens', 1e3 * t_small, 'ms', 0.5,
            t_small / t_large)
        row('Its private memory', m_large, '10 million tokens', m_small, 'MB', ratio=m_small / m_large)


def split_slowly(line):
    "A single-threaded tokenizer in Python"
    return [word[i:i + 3] for word in line.split() for i in range(0, len(word), 3)]


def cluster(text):
    from distributed import Client, LocalCluster

    from .preparing import to_store
    tok, options = VocabTokenizer(split=split_slowly).fit(text.lines[:2000]), dict(threads_per_worker=1,
                                                                                   dashboard_address=None)
    path = text.sized(72)
    with (LocalCluster(n_workers=1, **options) as a, LocalCluster(n_workers=2, **options) as b,
          Client(a) as one, Client(b) as two):
        race('Tokenizing on two Dask workers', to_store(text, path, tok, 72, executor=two),
             {'one worker': to_store(text, path, tok, 72, executor=one)}, 'MB/s', 1.7, 3)


def training(text):
    def steps(loader, model, n):
        "A contender that counts the targets scored in `n` steps"
        def run():
            scored, opt = [], torch.optim.AdamW(model.parameters())

            def train():
                for *x, y in islice(loader, n):
                    LMDataset(corpus, 8).loss_func(model(*(o.as_subclass(torch.Tensor) for o in x)), y).backward()
                    opt.step()
                    opt.zero_grad()
                    scored.append(int((y != -100).sum()))
            return once(train, 1e-3)() * sum(scored)
        return run

    corpus, sizes = Corpus.from_seqs(map(byte_ids, text.paragraphs)), dict(vocab_size=259, seq_len=512, width=128)
    model, documents = TinyTransformer(**sizes), DocumentDataset(corpus, 512)
    padded = {'random padded batches': steps(BatchDL(documents, 16, shuffle=True, sort=False), model, 10)}
    race('Training, real tokens: packed',
         steps(BatchDL(PackedDataset(corpus, 512), 8, shuffle=True), TinyPacked(**sizes), 10),
         padded, 'ktok/s', 2)
    race('Training, real tokens: by length', steps(BatchDL(documents, None, 4096, shuffle=True), model, 20), padded,
         'ktok/s', 2)
    tensors = [torch.from_numpy(o.astype(np.int64)) for o in np.array_split(corpus.tokens, 8000)]
    race('Training on full windows', steps(BatchDL(LMDataset(corpus, 512), 8, shuffle=True), model, 10),
         {'`LMDataLoader`': steps(LMDataLoader(tensors, bs=8, seq_len=512, num_workers=0), model, 10)}, 'ktok/s', None)
