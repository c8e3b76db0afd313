"The sweep's cases for tasks: each one through every way in, beside the same task written by hand"
from functools import cache, partial
from itertools import chain, count, cycle, islice

import numpy as np
import torch
from fastai.data.core import DataLoaders
from fastai.text.data import Numericalize
from torch.utils.data import DataLoader

import fastdata as fd

from . import plain
from .features import BYT5
from .timing import BS, Case, each


def _tasks(v):
    "Each task's input file, its loaders, and its dataset in plain code"
    part, cpu = v.part, dict(device='cpu', bs=BS, drop_last=True)
    n, words = max(len(v.raw) // v.sl // 10, 2 * BS), dict(seq_len=v.n_words, tok=fd.VocabTokenizer(split=v.split),
                                                           **cpu)

    def loaders(dataset): return DataLoaders(fd.BatchDL(dataset, BS, shuffle=True, drop_last=True))

    def mixed():
        parts = fd.pre_tokenize(v.path, fd.ByteTextTokenizer()).split('1,1,1', by='tokens')
        return loaders(fd.MixedDataset([fd.LMDataset(o, v.sl) for o in parts], [5, 3, 2]))

    for name, ours, theirs in [
            ('Causal', fd.lm_dls, plain.Windows), ('Masked', fd.mlm_dls, plain.Masked),
            ('Joint', partial(fd.mlm_dls, joint=True), plain.Joint), ('T5', fd.t5_dls, plain.Spans)]:
        yield name, lambda: v.path, lambda f=ours: f(v.path, v.sl, **cpu), lambda f=theirs: f(v.path, v.sl)
    for name, ours, theirs in [
            ('Documents', partial(fd.lm_dls, layout='texts', unit='paragraph'), plain.Documents),
            ('Packed', partial(fd.lm_dls, pack=True, unit='paragraph'), plain.Packed), ('BERT', fd.bert_dls,
                                                                                        plain.Bert),
            ("Megatron's T5", partial(fd.t5_dls, style='megatron'), plain.SentenceSpans)]:
        yield name, lambda: v.path, lambda f=ours: f(v.path, v.sl, **cpu), lambda f=theirs: f(v.path, v.sl)
    yield 'Mixed', lambda: v.path, mixed, lambda: plain.Mixed(v.path, v.sl)
    yield ('Pairs', lambda: part.parallel[0], lambda: fd.translation_dls(part.folder, ('.en', '.de'), **words),
           lambda: plain.Pairs(part.parallel, v.n_words, v.splitter))
    yield ('Tagging', lambda: part.conll, lambda: fd.tagging_dls(part.conll, valid=0.1, **words | dict(tok=None)),
           lambda: plain.Tagged(part.conll, v.n_words))
    yield ('Classification', lambda: part.csv, lambda: fd.classification_dls(part.csv, **words),
           lambda: plain.Labeled(part.csv, v.n_words, v.splitter))
    yield 'Copy', None, lambda: fd.twin_dls(v.sl, n, **cpu), lambda: plain.Twins(n, v.sl)
    yield 'Fixed copy', None, lambda: loaders(fd.DeterministicTwinSequence(v.sl, n)), lambda: plain.FixedTwins(n, v.sl)


def _next(loader): return chain.from_iterable(iter(loader) for _ in count()).__next__
def _stock(*data, **options): return DataLoaders.from_dsets(*data, bs=BS, device='cpu', num_workers=0, **options)
def _torch(data, **options): return DataLoader(data, BS, shuffle=True, drop_last=True, **options)
def _by_hand(data): return _torch(data.for_collate(), collate_fn=data.collate)
def _any_row(data): return map(data.__getitem__, cycle(np.random.default_rng(0).permutation(len(data)).tolist()))


def _copying(batch):
    pairs = [(o.numpy().copy(), o.numpy()) for o in batch]
    return lambda: [np.copyto(*o) for o in pairs]


def _tensors(keywords):
    return [o for v in keywords.values() for o in (_tensors(v) if isinstance(v, dict) else [v]) if hasattr(o, 'numpy')]


def _decoding(ours, theirs):
    "The peer is the library's decoder on the inputs and the targets, or for the copy task torch's printing"
    mine, others = (list(islice(_any_row(o), 50)) for o in (ours, theirs))
    found = dict(ours=each(ours.decode, mine), hand=each(theirs.decode, others))
    torch.set_printoptions(threshold=2**20)
    if ours.tok is None: return found | dict(peer=each(lambda row: [*map(str, row)], mine))
    decode = BYT5.decode if isinstance(ours.tok, fd.ByteTextTokenizer) else Numericalize(ours.tok.itos).decode
    rows = [[o[(o > 0) & (o < 384)] for o in (row[0], row[ours.n_inp])] for row in mine]
    return found | dict(peer=each(lambda row: [list(decode(o)) for o in row], rows))


def _ways(file, make_ours, make_theirs):
    "Each way in, with a function that makes its contenders"
    dl, theirs = cache(lambda: make_ours().train), cache(make_theirs)

    def ours(): return dl().dataset
    def batches(mine, other): return dict(ours=_next(mine), peer=_next(other), copy=_copying(dl().one_batch()))
    def keywords(data, loader): return map(data.as_dict, iter(_next(loader), None)).__next__

    def first():
        read = file and partial(np.fromfile, file(), np.uint8)
        return dict(ours=lambda: make_ours().one_batch(), peer=lambda: _stock(data := make_theirs(), data).one_batch(),
                    copy=read and (lambda: np.add(read(), 3, dtype=np.uint16)))

    yield '`*_dls`', first
    yield '`BatchDL`', lambda: batches(dl(), _by_hand(theirs()))
    yield '`as_dict`', lambda: dict(ours=keywords(ours(), dl()), peer=keywords(theirs(), _by_hand(theirs())),
                                    copy=_copying(_tensors(ours().as_dict(dl().one_batch()))))
    yield '`from_dsets`', lambda: batches(*(_stock(o, n=len(o) // BS * BS).train for o in (ours(), theirs())))
    yield '`DataLoader`', lambda: batches(_torch(ours()), _by_hand(theirs()))
    yield '`ds[i]`', lambda: dict(ours=_any_row(ours()).__next__, peer=_any_row(theirs()).__next__,
                                  hand=hasattr(theirs(), 'views') and each(theirs().views, range(len(theirs()))))
    yield '`decode`', lambda: _decoding(ours(), theirs())


def cases(variant):
    for task, *makers in _tasks(variant):
        for way, contenders in _ways(*makers):
            if (task, way, variant.sl) != ('Packed', '`as_dict`', 4096):  # its mask alone would take 4 GB
                yield Case(task, way, 'by hand', contenders)
