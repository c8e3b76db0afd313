"Batches by length, translation and tagging"
import gzip
from pathlib import Path

import datasets
import numpy as np
import torch
from fastai.text.data import SortedDL, pad_input

import fastdata as fd

from .timing import BS, looping, once, race, row

EXTS = '.en', '.de'


def padding(lens, batches):
    "The percentage of all positions that is padding"
    return 100 * (1 - lens.sum() / sum(lens[rows].max() * len(rows) for rows in batches))


def drain(batches):
    for _ in batches: pass


def longest_first(lens, budget):
    "HanLP's sorting method: fill each batch, longest rows first, up to the budget"
    batches = [[]]
    total = 0
    for i in np.argsort(-lens):
        if total + lens[i] > budget:
            batches.append([])
            total = 0
        batches[-1].append(i)
        total += lens[i]
    return batches


def clustered(lens, budget, k=32):
    "HanLP's k-means method: cut each shuffled cluster of lengths into batches of about the budget"
    rng = np.random.default_rng(0)
    centres = rng.choice(np.unique(lens), k, replace=False).astype(float)
    for _ in range(32):
        nearest = abs(lens[:, None] - centres).argmin(1)
        for cluster in np.unique(nearest): centres[cluster] = lens[nearest == cluster].mean()
    batches = []
    for cluster in np.unique(nearest):
        rows = rng.permutation(np.flatnonzero(nearest == cluster))
        batches += np.array_split(rows, np.clip(round(lens[rows].sum() / budget), 1, len(rows)))
    return batches


def race_planning(lens, n):
    from transformers.trainer_pt_utils import LengthGroupedSampler
    sample = np.random.default_rng(0).choice(lens, n)
    listed = sample.tolist()
    ours = once(lambda: drain(fd.BucketSampler(sample, BS, shuffle=True)), n / 1e6)
    theirs = once(lambda: list(LengthGroupedSampler(BS, lengths=listed)), n / 1e6)
    race(f'Planning {n:,} rows', ours, {'`LengthGroupedSampler`': theirs}, 'Mrows/s', 3,
         rounds=3 if n > 10**6 else 9)


def buckets(text):
    rows = [np.frombuffer(paragraph, np.uint8) for paragraph in text.paragraphs]
    corpus = fd.Corpus.from_seqs(rows)
    lens = corpus.lens
    real = BS * lens.mean() / 1e6
    ours = fd.BatchDL(fd.LabeledDataset(corpus, [0] * len(rows)), BS, shuffle=True)
    theirs = SortedDL([(torch.from_numpy(ids.astype(np.int64)),) for ids in rows], res=lens, bs=BS,
                      shuffle=True, before_batch=pad_input, num_workers=0)
    race('Bucketed batches, real tokens', looping(ours, real),
         {'`SortedDL`': looping(theirs, real, seconds=1)}, 'Mtok/s', 10)

    order = np.array(list(theirs.get_idxs()))
    mine = padding(lens, fd.BucketSampler(lens, BS, shuffle=True))
    peer = padding(lens, np.split(order, range(BS, len(order), BS)))
    row('Padding, 64 rows a batch', mine, '`SortedDL`', peer, '%', 3.1, peer / mine)
    for budget in 4096, 32768:
        mine = padding(lens, fd.BucketSampler(lens, max_tokens=budget, shuffle=True))
        for name, method in ('sorting', longest_first), ('k-means', clustered):
            peer = padding(lens, method(lens, budget))
            row(f'Padding, {budget:,} tokens a batch', mine, f"HanLP's {name} method", peer, '%', 1,
                peer / mine)
    for n in 10**5, 10**7: race_planning(lens, n)


def parallel_texts(text):
    "The files named by --pairs, such as Multi30k's, or else the text's lines and their neighbours"
    if not text.pairs:
        lines = [line for line in text.lines if line.strip()][:29001]
        return ''.join(lines[:-1]).encode(), ''.join(lines[1:]).encode()

    def read(path):
        packed = Path(f'{path}.gz')
        return gzip.decompress(packed.read_bytes()) if packed.exists() else Path(path).read_bytes()

    return [read(f'{text.pairs}{ext}') for ext in EXTS]


def pairs(text):
    from torchtext import data
    from torchtext.datasets import TranslationDataset
    folder = text.tmp / 'pairs'
    folder.mkdir()
    for ext, content in zip(EXTS, parallel_texts(text)):
        (folder / f'train{ext}').write_bytes(content)
        (folder / f'val{ext}').write_bytes(b'a\n')

    def load_theirs():
        fields = [data.Field(init_token='<sos>', eos_token='<eos>', batch_first=True) for _ in EXTS]
        dataset = TranslationDataset(str(folder / 'train'), EXTS, fields)
        for field in fields: field.build_vocab(dataset)
        return dataset

    def load_ours(): return fd.translation_dls(folder, EXTS, bs=BS, device='cpu').train

    ours = load_ours()
    theirs = load_theirs()
    thousands = len(theirs) / 1e3
    race('Pairs: load, with vocabularies', once(load_ours, thousands),
         {'torchtext 0.6': once(load_theirs, thousands)}, 'kpairs/s', 3, rounds=9)
    their_epoch = once(lambda: drain(data.BucketIterator(theirs, BS)), thousands)
    race('Pairs: one epoch', once(lambda: drain(ours), thousands), {'torchtext 0.6': their_epoch},
         'kpairs/s', 15, rounds=9)


def tagging(text):
    from transformers import AutoTokenizer
    theirs = AutoTokenizer.from_pretrained('google-bert/bert-base-cased')
    tok = fd.HFTokenizer(theirs, add_bos=True, add_eos=True)
    words = [line.split() for line in text.lines[:30_000] if line.split()]
    tags = [[len(word) % 9 for word in sentence] for sentence in words]
    table = datasets.Dataset.from_dict(dict(words=words, tags=tags))

    def align(batch):
        encoded = theirs(batch['words'], is_split_into_words=True)
        encoded['labels'] = []
        for i, own_tags in enumerate(batch['tags']):
            word_ids = encoded.word_ids(i)
            encoded['labels'].append([-100 if word in (None, previous) else own_tags[word]
                                      for previous, word in zip([None, *word_ids], word_ids)])
        return encoded

    thousands = len(words) / 1e3
    ours = once(lambda: fd.TaggingDataset(words, tags, tok), thousands)
    peer = once(lambda: table.map(align, batched=True), thousands)
    race('Building tagging data', ours, {'`datasets.map` and `word_ids`': peer}, 'ksentences/s', 2)
