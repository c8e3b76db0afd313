"Each task a row at a time, as fastai's stock loader takes it, beside the same task written by hand"
from itertools import count

import numpy as np
from fastai.data.core import DataLoaders

import fastdata as fd

from . import plain
from .inputs import byte_ids
from .timing import BS, SL, looping, race

N_PARAGRAPHS = 20_000
N_WORDS = SL // 4  # the width of the supervised tasks
TARGET = 0.8


def running_text(paragraphs):
    "The name of each task over bytes, our dataset, and the one by hand"
    tok = fd.ByteTextTokenizer(extra_ids=100, specials=['<mask>', '<cls>', '<sep>'])
    documents = [byte_ids(paragraph[:SL - 3]) for paragraph in paragraphs]
    corpus = fd.Corpus.from_seqs(documents, tok)
    ids = np.concatenate(documents)
    yield 'Causal', fd.LMDataset(corpus, SL), plain.Windows(ids, SL)
    yield 'Documents', fd.DocumentDataset(corpus, SL), plain.Documents(documents, SL)
    yield 'Packed', fd.PackedDataset(corpus, SL), plain.Packed(plain.filled(documents, SL), SL)
    sources = [fd.LMDataset(part, SL) for part in corpus.split('1,1,1')]
    yield 'Mixed', fd.MixedDataset(sources, [5, 3, 2]), plain.Mixed(ids, SL)
    yield 'Masked', fd.MaskedLMDataset(corpus, SL), plain.Masked(ids, SL)
    yield 'Joint', fd.JointLMDataset(corpus, SL), plain.Joint(ids, SL)
    sentences = fd.Corpus.from_seqs(documents, tok, docs=[0, len(documents)])
    yield 'BERT', fd.BertDataset(sentences, SL), plain.Bert(plain.filled(documents, SL - 3), SL)
    yield 'T5', fd.T5Dataset(corpus, SL), plain.Spans(ids, SL)


def supervised(paragraphs):
    "The same for the tasks over words"
    sentences = [text.decode(errors='ignore').split()[:N_WORDS - 1] for text in paragraphs]
    texts = list(map(' '.join, sentences))
    tok = fd.VocabTokenizer().fit(texts)
    corpus = tok.encode_batch(texts)
    rows = [ids.astype(np.int64) for ids in corpus]
    labels = [len(words) % 5 for words in sentences]
    tags = [[len(word) % 9 for word in words] for words in sentences]
    yield ('Classification', fd.LabeledDataset(corpus, labels),
           plain.Labeled(list(zip(rows, labels)), N_WORDS))
    yield ('Tagging', fd.TaggingDataset(sentences, tags, tok),
           plain.Tagged(list(zip(rows, map(np.array, tags))), N_WORDS))
    yield 'Pairs', fd.PairDataset(corpus, corpus), plain.Pairs(list(zip(rows, rows)), N_WORDS)


def copying(n=6400):
    yield 'Copy', fd.TwinSequence(SL, n), plain.Twins(range(n), SL)
    yield 'Fixed copy', fd.DeterministicTwinSequence(SL, n), plain.FixedTwins(range(n), SL)


def from_dsets(dataset, amount=BS / 1e3):
    "A contender that takes full batches of `amount` through fastai's stock loader"
    loaders = DataLoaders.from_dsets(dataset, bs=BS, n=len(dataset) // BS * BS, device='cpu',
                                     num_workers=0)
    return looping(loaders.train, amount, seconds=0.1)


def indexing(dataset):
    "A contender that takes `dataset[i]` for rows at random"
    rows = np.random.default_rng(0).integers(len(dataset), size=BS).tolist()
    return looping(([dataset[i] for i in rows] for _ in count()), BS / 1e3, seconds=0.02)


def stock(text):
    paragraphs = text.paragraphs[:N_PARAGRAPHS]
    for name, ours, by_hand in *running_text(paragraphs), *supervised(paragraphs), *copying():
        race(f'{name}: `from_dsets`', from_dsets(ours), {'by hand': from_dsets(by_hand)},
             'krows/s', TARGET)
        race(f'{name}: `ds[i]` alone', indexing(ours), {'by hand': indexing(by_hand)},
             'krows/s', None)
