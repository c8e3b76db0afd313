"From text to tokens"
import json
from functools import partial
from itertools import count
from shutil import copyfile, rmtree
from statistics import median

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq
import torch
from fastai.text.data import LMTensorText

from fastdata import (
    ByteTextTokenizer,
    HFTokenizer,
    VocabTokenizer,
    pre_tokenize,
    read_and_prepare_data,
)

from .inputs import byte_ids, megabytes
from .timing import calling, once, race, row

CHUNK = 4096
BOS = 2
EOS = 1
SLOW_PEER_LINES = 80_000
MAP = '`datasets.map` with grouping'


def line_tensor(line): return LMTensorText([BOS, *(byte + 3 for byte in line.encode()), EOS])


def tensor_per_line(lines):
    def frame():
        chunks = torch.cat(list(pd.Series(lines).map(line_tensor))).split(CHUNK)
        return pd.DataFrame({'tokenized': list(chunks)})
    return once(frame, megabytes(lines))


def map_and_group(lines):
    def chunks(batch):
        ids = np.concatenate([np.r_[BOS, byte_ids(line.encode()), EOS] for line in batch['text']])
        return {'ids': [ids[at:at + CHUNK] for at in range(0, len(ids), CHUNK)]}

    def mapped():
        data = datasets.Dataset.from_dict({'text': lines})
        return data.map(chunks, batched=True, remove_columns='text')
    return once(mapped, megabytes(lines))


def prepare(text):
    part = text.lines[:SLOW_PEER_LINES]
    widen = once(lambda: np.add(np.fromfile(text.path, np.uint8), 3, dtype=np.uint16), text.mb)
    race('`read_and_prepare_data(path, 4096)`',
         once(partial(read_and_prepare_data, text.path, CHUNK), text.mb),
         {MAP: map_and_group(part), 'limit: read and widen': widen}, 'MB/s', target=75)
    race('`read_and_prepare_data(path)`', once(partial(read_and_prepare_data, text.path), text.mb),
         {'a tensor per line': tensor_per_line(part[:30_000])}, 'MB/s', target=200)

    for mb in 1, 240:
        ours = once(partial(read_and_prepare_data, text.sized(mb), CHUNK), mb)
        race(f'Chunks of a {mb} MB text', ours, {MAP: map_and_group(part[:25_000])}, 'MB/s',
             rounds=3)

    tok = ByteTextTokenizer(add_bos=True, add_eos=True)
    line = max(part[:200], key=len)
    race('One line to a tensor of bytes', calling(partial(tok, line)),
         {'a list comprehension': calling(partial(line_tensor, line))}, 'k/s')


def to_store(text, source, tok, mb, **options):
    "A contender that writes a new store each time"
    numbers = count()

    def run():
        for old in text.tmp.glob('store*'): old.unlink()
        out = text.tmp / f'store{next(numbers)}'
        return once(partial(pre_tokenize, source, tok, out, **options), mb)()
    return run


def bare_csv(path):
    options = pyarrow.csv.ParseOptions(newlines_in_values=True)
    return pyarrow.csv.read_csv(path, parse_options=options)


def tables(text, tok):
    paragraphs = text.raw.decode().split('\n\n')
    records = (json.dumps({'id': i, 'text': paragraph}) for i, paragraph in enumerate(paragraphs))
    (text.tmp / 'a.jsonl').write_text('\n'.join(records))
    pq.write_table(pa.table({'text': paragraphs}), text.tmp / 'a.parquet')
    pd.DataFrame({'id': 0, 'text': paragraphs}).to_csv(text.tmp / 'a.csv', index=False)
    for name, file, read, target in [('JSON Lines', 'a.jsonl', pyarrow.json.read_json, 0.5),
                                     ('Parquet', 'a.parquet', pq.read_table, 0.5),
                                     ('CSV', 'a.csv', bare_csv, None)]:
        path = text.tmp / file
        race(f'Bytes: {name} to a store', to_store(text, path, tok, text.mb),
             {"PyArrow's bare read": once(partial(read, path), text.mb)}, 'MB/s', target, rounds=41)


def store(text):
    tok = ByteTextTokenizer(add_eos=True)
    race('Bytes: text to a store', to_store(text, text.path, tok, text.mb),
         {MAP: map_and_group(text.lines[:SLOW_PEER_LINES])}, 'MB/s', target=30)
    tables(text, tok)

    words = VocabTokenizer().fit(text.lines)
    ids = dict(words.vocab.stoi)
    by_dict = once(lambda: [[ids[word] for word in line.split()] for line in text.lines], text.mb)
    race('Words: text to a `Corpus`', once(partial(pre_tokenize, text.path, words), text.mb),
         {'`str.split` and a dict': by_dict}, 'MB/s', rounds=3)


def subword_store(text, name, on_gigatoken):
    from gigatoken import Tokenizer
    from transformers import AutoTokenizer
    theirs = AutoTokenizer.from_pretrained(name)
    sample_mb = 4
    lines = text.sized(sample_mb).read_text().splitlines(keepends=True)

    def bare(): theirs.backend_tokenizer.encode_batch_fast(lines, add_special_tokens=False)

    def mapped():
        data = datasets.Dataset.from_dict({'text': lines})
        data.map(lambda batch: theirs(batch['text'], add_special_tokens=False), batched=True)

    job = f"{name.split('/')[1]}: file to store"
    ours = to_store(text, text.path, HFTokenizer(theirs), text.mb)
    race(job, ours, {'`encode_batch_fast` alone': once(bare, sample_mb)}, 'MB/s',
         target=8 if on_gigatoken else 0.85, rounds=7)
    race(job, ours, {'`datasets.map`': once(mapped, sample_mb)}, 'MB/s', rounds=3)
    if on_gigatoken:
        alone = once(partial(Tokenizer(theirs).encode_batch, text.lines), text.mb)
        race(job, ours, {'`gigatoken` alone': alone}, 'MB/s', target=0.85, rounds=9)


def subwords(text):
    subword_store(text, 'google-bert/bert-base-uncased', on_gigatoken=False)
    for name in 'openai-community/gpt2', 'FacebookAI/roberta-base':
        subword_store(text, name, on_gigatoken=True)


N_FILES = 100
FILE_MB = 10


def one_more_file(text, name, tok):
    "The time to bring a folder of parts up to date after one file is added, and to make it"
    pages = text.tmp / 'pages'
    out = f'{text.tmp}/parts/'
    added = pages / '050-added.txt'
    page = text.sized(FILE_MB)
    pages.mkdir(exist_ok=True)
    for number in range(N_FILES):
        if not (pages / f'{number:03}.txt').exists(): copyfile(page, pages / f'{number:03}.txt')

    def seconds(): return 1 / once(partial(pre_tokenize, pages, tok, out), 1)()

    pre_tokenize(page, tok)  # loads the engine, which is no part of either run
    first = seconds()
    reruns = []
    for _ in range(5):
        copyfile(page, added)
        reruns.append(seconds())
        added.unlink()
        seconds()
    rmtree(out)
    row(f'{name}: one file of {FILE_MB} MB added to {N_FILES}', median(reruns), 'the first run', first,
        's', 20, ratio=first / median(reruns))


def growing(text):
    one_more_file(text, 'Bytes', ByteTextTokenizer(add_eos=True))
    one_more_file(text, 'gpt2', HFTokenizer('openai-community/gpt2', add_eos=True))
    rmtree(text.tmp / 'pages')
