"The sweep's cases for corpora, token columns and the command line"
import subprocess
import sys
from functools import cache, partial
from pathlib import Path
from shutil import rmtree

import datasets
import numpy as np
import pandas as pd
import torch
from fastai.text.data import LMTensorText
from torch.utils.data import DataLoader

import fastdata as fd

from .inputs import byte_ids, megatron_store
from .plain import Windows
from .timing import BS, Case, each

BYTES = fd.ByteTextTokenizer(add_eos=True)


def _writing(v, job):
    "A contender that runs `job` on a prefix in an empty folder"
    def run():
        (folder := v.folder / 'out').mkdir()
        job(folder / 'a')
        rmtree(folder)
    return run


def _corpora(v):
    from megatron.core.datasets.indexed_dataset import IndexedDataset, IndexedDatasetBuilder
    corpus = cache(lambda: BYTES.encode_batch(v.frame.text))
    saved = cache(lambda: corpus().save(v.folder / 'saved') and str(v.folder / 'saved'))

    def table(rows): return datasets.Dataset.from_dict({'ids': rows})
    def copying(n): return _writing(v, lambda o: o.write_bytes(corpus().tokens.tobytes() * n))
    def opened(f): return dict(ours=f(fd.Corpus.open(saved())), peer=f(IndexedDataset(saved())))

    def from_seqs(rows):
        return dict(ours=partial(fd.Corpus.from_seqs, rows), peer=partial(table, rows), copy=corpus().tokens.copy)

    def merge(prefix):
        builder = IndexedDatasetBuilder(f'{prefix}.bin', dtype=np.uint16)
        for _ in range(2): builder.add_index(saved())
        builder.finalize(f'{prefix}.idx')

    def windows():
        store, data = IndexedDataset(saved()), Windows.__new__(Windows)
        data.ids, data.sl = store.get(0, 0, corpus().n_tokens), v.sl
        return next(iter(DataLoader(data, BS, shuffle=True)))

    for way, peer, contenders in [
            ('`from_seqs`, lists', '`datasets`', lambda: from_seqs([o.tolist() for o in corpus()])),
            ('`from_seqs`, arrays', '`datasets`', lambda: from_seqs(list(corpus()))),
            ('`split`', '`datasets`', lambda: dict(ours=partial(corpus().split, 0.1, 0),
                                                   peer=partial(table(list(corpus())).train_test_split, 0.1, seed=0))),
            ('`corpus[i]`', 'megatron-core', lambda: opened(lambda o: each(o.__getitem__, range(len(o))))),
            ('iterating', 'megatron-core', lambda: opened(lambda o: partial(list, o))),
            ('`save`', 'megatron-core', lambda: dict(ours=_writing(v, corpus().save), copy=copying(1), peer=_writing(
                v, partial(megatron_store, documents=[[o] for o in corpus()])))),
            ('`concat`', 'megatron-core', lambda: dict(ours=_writing(v, partial(fd.Corpus.concat, [saved()] * 2)),
                                                       peer=_writing(v, merge), copy=copying(2))),
            ('`open` to a batch', 'megatron-core', lambda: dict(peer=windows, ours=lambda: fd.BatchDL(
                fd.LMDataset(fd.Corpus.open(saved()), v.sl), BS, shuffle=True).one_batch()))]:
        yield Case('`Corpus`', way, peer, contenders)


def _frames(v):
    frame = cache(lambda: fd.read_and_prepare_data(v.frame, tok=BYTES))
    tensors = cache(lambda: pd.DataFrame({'tokenized': list(frame().tokenized)}))

    def tensor(ids): return LMTensorText(ids.astype(np.int64))

    def chunking(df):
        return dict(ours=partial(fd.convert_data_to_seq_length, df, v.sl), copy=v.widen, peer=lambda: (
            pd.DataFrame({'tokenized': torch.cat(list(tensors().tokenized)).split(v.sl)})))

    for way, contenders in [
            ('`read_and_prepare_data`', lambda: dict(
                ours=partial(fd.read_and_prepare_data, v.path), copy=v.widen,
                peer=lambda: pd.DataFrame({'tokenized': [tensor(byte_ids(o)) for o in v.path.open('rb')]}))),
            ('chunking our column', lambda: chunking(frame())), ('chunking tensors', lambda: chunking(tensors())),
            ('reading our column', lambda: dict(ours=partial(list, frame().tokenized), peer=partial(
                lambda rows: list(map(tensor, rows)), list(frame().tokenized.array.corpus))))]:
        yield Case('DataFrames', way, 'a tensor per row', contenders)


# The commands' jobs as scripts over megatron-core, which take the same arguments
HEAD = '''import sys, numpy as np, torch
from megatron.core.datasets.indexed_dataset import IndexedDataset, IndexedDatasetBuilder
first, out = sys.argv[1], sys.argv[-1]
'''
BUILD = "builder = IndexedDatasetBuilder(out + '.bin', dtype=np.uint16)\n{}\nbuilder.finalize(out + '.idx')"
SCRIPTS = dict(
    tokenize=BUILD.format("for o in open(first, 'rb'): builder.add_document(np.frombuffer(o, 'u1') + np.uint16(3), "
                          "[len(o)])"),
    merge=BUILD.format('for o in sys.argv[1:3]: builder.add_index(o)'),
    info='data = IndexedDataset(first)\nprint(np.percentile(data.sequence_lengths, [0, 50, 100]))',
    show='data = IndexedDataset(first)\nprint(data[0][:200])')


def _commands(v):
    store = cache(lambda: fd.pre_tokenize(v.path, BYTES, v.folder / 'all') and v.folder / 'all')

    def contenders(name):
        def run(program, out):
            arguments = dict(tokenize=[v.path, '--out', out], merge=[store(), store(), '--out', out]).get(name,
                                                                                                          [store()])
            subprocess.run([*program, *arguments], check=True, capture_output=True)
        return dict(ours=_writing(v, partial(run, [Path(sys.executable).with_name('fastdata'), name])),
                    peer=_writing(v, partial(run, [sys.executable, '-c', HEAD + SCRIPTS[name]])))

    for name in SCRIPTS: yield Case('Command line', f'`{name}`', 'megatron-core', partial(contenders, name))


def cases(variant):
    yield from _corpora(variant.part)
    yield from _frames(variant.part)
    if variant.name in ('tiny', 'ten times', 'one line'): yield from _commands(variant.part)  # slow peers
