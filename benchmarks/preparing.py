"From text to tokens"
import json
import subprocess
import sys
from itertools import count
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

from fastdata import ByteTextTokenizer, HFTokenizer, VocabTokenizer, pre_tokenize, read_and_prepare_data

from .inputs import megabytes
from .timing import calling, once, race, row


def line_tensor(line): return LMTensorText([2, *(b + 3 for b in line.encode()), 1])


def tensor_per_line(lines):
    def chunks(): return torch.cat(list(pd.Series(lines).map(line_tensor))).split(4096)
    return once(lambda: pd.DataFrame({'tokenized': list(chunks())}), megabytes(lines))


def map_and_group(lines):
    def chunks(batch):
        ids = np.concatenate([np.r_[2, np.frombuffer(o.encode(), np.uint8).astype(np.int16) + 3, 1]
                              for o in batch['text']])
        return {'ids': [ids[at:at + 4096] for at in range(0, len(ids), 4096)]}
    return once(lambda: datasets.Dataset.from_dict({'text': lines}).map(chunks, batched=True, remove_columns='text'),
                megabytes(lines))


def prepare(text):
    part = text.lines[:80_000]
    widen = once(lambda: np.add(np.fromfile(text.path, np.uint8), 3, dtype=np.uint16), text.mb)
    race('`read_and_prepare_data(path, 4096)`', once(lambda: read_and_prepare_data(text.path, 4096), text.mb),
         {'`datasets.map` with grouping': map_and_group(part), 'limit: read and widen': widen}, 'MB/s', 75)
    race('`read_and_prepare_data(path)`', once(lambda: read_and_prepare_data(text.path), text.mb),
         {'a tensor per line': tensor_per_line(part[:30_000])}, 'MB/s', 200)
    size = read_and_prepare_data(text.path).memory_usage(deep=True).sum() / len(text.raw)
    row('That frame, per byte of text', size, 'the most allowed', 5, 'bytes', 1, 5 / size)
    for mb in 1, 240:
        path = text.sized(mb)
        race(f'Chunks of a {mb} MB text', once(lambda path=path: read_and_prepare_data(path, 4096), mb),
             {'`datasets.map` with grouping': map_and_group(part[:25_000])}, 'MB/s', rounds=3)
    tok, line = ByteTextTokenizer(add_bos=True, add_eos=True), max(part[:200], key=len)
    race('One line to a tensor of bytes', calling(lambda: tok(line)),
         {'a list comprehension': calling(lambda: line_tensor(line))}, 'k/s')


def to_store(text, source, tok, mb, **options):
    "A contender that writes a new store each time"
    names = count()

    def job():
        pre_tokenize(source, tok, text.tmp / f'store{next(names)}', **options)

    def run():
        for old in text.tmp.glob('store*'): old.unlink()
        return once(job, mb)()
    return run


def bare_csv(path):
    return pyarrow.csv.read_csv(path, parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True))


def store(text):
    tok, paragraphs = ByteTextTokenizer(add_eos=True), text.raw.decode().split('\n\n')
    race('Bytes: text to a store', to_store(text, text.path, tok, text.mb),
         {'`datasets.map` with grouping': map_and_group(text.lines[:80_000])}, 'MB/s', 30)
    jsonl, parquet = text.tmp / 'a.jsonl', text.tmp / 'a.parquet'
    jsonl.write_text(''.join(json.dumps({'id': i, 'text': o}) + '\n' for i, o in enumerate(paragraphs)))
    pq.write_table(pa.table({'text': paragraphs}), parquet)
    for name, path, read in ('JSON Lines', jsonl, pyarrow.json.read_json), ('Parquet', parquet, pq.read_table):
        race(f'Bytes: {name} to a store', to_store(text, path, tok, text.mb),
             {"PyArrow's bare read": once(lambda read=read, path=path: read(path), text.mb)}, 'MB/s', 0.5, 41)
    pd.DataFrame({'id': 0, 'text': paragraphs}).to_csv(table := text.tmp / 'a.csv', index=False)
    race('Bytes: CSV to a store', to_store(text, table, tok, text.mb),
         {"PyArrow's bare read": once(lambda: bare_csv(table), text.mb)}, 'MB/s', rounds=41)
    words = VocabTokenizer().fit(text.lines)
    stoi = dict(words.vocab.stoi)
    race('Words: text to a `Corpus`', once(lambda: pre_tokenize(text.path, words), text.mb),
         {'`str.split` and a dict': once(lambda: [[stoi[w] for w in o.split()] for o in text.lines],
                                         text.mb)}, 'MB/s', rounds=3)


def subwords(text):
    from transformers import AutoTokenizer
    path = text.sized(4)
    lines = path.read_text().splitlines(keepends=True)
    for name in 'google-bert/bert-base-uncased', 'openai-community/gpt2', 'FacebookAI/roberta-base':
        theirs = AutoTokenizer.from_pretrained(name)
        tok, short = HFTokenizer(theirs), name.split('/')[1]
        bare = once(lambda t=theirs: t.backend_tokenizer.encode_batch_fast(lines, add_special_tokens=False), 4)
        mapped = once(lambda t=theirs: datasets.Dataset.from_dict({'text': lines}).map(
            lambda o: t(o['text'], add_special_tokens=False), batched=True), 4)
        ours = to_store(text, text.path, tok, text.mb) if tok.giga else to_store(text, path, tok, 4)
        race(f'{short}: file to store', ours, {'`encode_batch_fast` alone': bare}, 'MB/s', 8 if tok.giga else 0.85, 7)
        race(f'{short}: file to store', ours, {'`datasets.map`': mapped}, 'MB/s', rounds=3)
        if tok.giga:
            race(f'{short}: file to store', ours,
                 {'`gigatoken` alone': once(lambda t=tok: t.giga.encode_batch(text.lines), text.mb)}, 'MB/s', 0.85, 9)


START = '''
from time import perf_counter
start = perf_counter()
import fastai.text.all
imported = perf_counter()
import sys, fastdata
fastdata.lm_dls(sys.argv[1]).one_batch()
print(imported - start, perf_counter() - imported)
'''


def start(text):
    runs = [subprocess.check_output([sys.executable, '-Wignore', '-c', START, text.path]).split() for _ in range(4)][1:]
    importing, first = (median(map(float, o)) for o in zip(*runs))
    row('First batch, after the import', first, 'importing fastai', importing, 's', 1, importing / first)
