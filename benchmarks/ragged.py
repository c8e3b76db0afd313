"Batches by length, translation and tagging"
import gzip
from pathlib import Path

import datasets
import numpy as np
import torch
from fastai.text.data import SortedDL, pad_input

from fastdata import BatchDL, BucketSampler, Corpus, HFTokenizer, LabeledDataset, TaggingDataset, translation_dls

from .timing import BS, looping, once, race, row


def padding(lens, batches): return 100 * (1 - lens.sum() / sum(lens[o].max() * len(o) for o in batches))


def longest_first(lens, budget):
    "HanLP's sorting method: fill each batch, longest rows first, until the lengths add up to the budget"
    batches, total = [[]], 0
    for i in np.argsort(-lens):
        if total + lens[i] > budget: batches, total = [*batches, []], 0
        batches[-1].append(i)
        total += lens[i]
    return batches


def clustered(lens, budget, k=32):
    "HanLP's k-means method: cluster the lengths, then cut each shuffled cluster into batches of about the budget"
    rng = np.random.default_rng(0)
    centres = rng.choice(np.unique(lens), k, replace=False).astype(float)
    for _ in range(32):
        nearest = abs(lens[:, None] - centres).argmin(1)
        centres = np.array([lens[nearest == c].mean() if c in nearest else centres[c] for c in range(k)])
    groups = [rng.permutation(np.flatnonzero(nearest == c)) for c in np.unique(nearest)]
    return [o for rows in groups for o in np.array_split(rows, np.clip(round(lens[rows].sum() / budget), 1, len(rows)))]


def buckets(text):
    from transformers.trainer_pt_utils import LengthGroupedSampler
    rows = [np.frombuffer(o, np.uint8) for o in text.paragraphs]
    corpus = Corpus.from_seqs(rows)
    lens, real = corpus.lens, BS * corpus.lens.mean() / 1e6
    ours = BatchDL(LabeledDataset(corpus, [0] * len(rows)), BS, shuffle=True)
    theirs = SortedDL([(torch.from_numpy(o.astype(np.int64)),) for o in rows], res=lens, bs=BS, shuffle=True,
                      before_batch=pad_input, num_workers=0)
    race('Bucketed batches, real tokens', looping(ours, real), {'`SortedDL`': looping(theirs, real, 1)}, 'Mtok/s', 10)
    order, mine = np.array(list(theirs.get_idxs())), padding(lens, BucketSampler(lens, BS, shuffle=True))
    peer = padding(lens, np.split(order, range(BS, len(order), BS)))
    row('Padding, 64 rows a batch', mine, '`SortedDL`', peer, '%', 3.1, peer / mine)
    for budget in 4096, 32768:
        mine = padding(lens, BucketSampler(lens, max_tokens=budget, shuffle=True))
        for name, method in ('sorting', longest_first), ('k-means', clustered):
            peer = padding(lens, method(lens, budget))
            row(f'Padding, {budget:,} tokens a batch', mine, f"HanLP's {name} method", peer, '%', 1, peer / mine)
    for n in 10**5, 10**7:
        sample = np.random.default_rng(0).choice(lens, n)
        listed = sample.tolist()
        race(f'Planning {n:,} rows', once(lambda o=sample: sum(1 for _ in BucketSampler(o, BS, shuffle=True)), n / 1e6),
             {'`LengthGroupedSampler`': once(lambda o=listed: list(LengthGroupedSampler(BS, lengths=o)), n / 1e6)},
             'Mrows/s', 3, 3 if n > 10**6 else 9)


def pairs(text):
    "On the files named by --pairs, such as Multi30k's, or else on the text's lines against their neighbours"
    from torchtext import data
    from torchtext.datasets import TranslationDataset
    lines, folder = [o for o in text.lines if o.strip()][:29001], text.tmp / 'pairs'
    folder.mkdir()
    for ext, own in ('.en', lines[:-1]), ('.de', lines[1:]):
        packed = Path(f'{text.pairs}{ext}.gz')
        content = (''.join(own).encode() if not text.pairs else gzip.decompress(packed.read_bytes()) if packed.exists()
                   else Path(f'{text.pairs}{ext}').read_bytes())
        (folder / f'train{ext}').write_bytes(content)
        (folder / f'val{ext}').write_bytes(b'a\n')

    def load_theirs():
        fields = [data.Field(init_token='<sos>', eos_token='<eos>', batch_first=True) for _ in range(2)]
        dataset = TranslationDataset(str(folder / 'train'), ('.en', '.de'), fields)
        for field in fields: field.build_vocab(dataset)
        return dataset

    def load_ours(): return translation_dls(folder, ('.en', '.de'), bs=BS, device='cpu').train

    ours, theirs = load_ours(), load_theirs()
    n = len(theirs) / 1e3
    race('Pairs: load, with vocabularies', once(load_ours, n), {'torchtext 0.6': once(load_theirs, n)}, 'kpairs/s', 3,
         9)
    race('Pairs: one epoch', once(lambda: sum(1 for _ in ours), n),
         {'torchtext 0.6': once(lambda: sum(1 for _ in data.BucketIterator(theirs, BS)), n)}, 'kpairs/s', 15, 9)


def tagging(text):
    from transformers import AutoTokenizer
    theirs = AutoTokenizer.from_pretrained('google-bert/bert-base-cased')
    words = [o for o in map(str.split, text.lines[:30_000]) if o]
    tags, tok = [[len(word) % 9 for word in o] for o in words], HFTokenizer(theirs, add_bos=True, add_eos=True)

    def align(batch):
        encoded = theirs(batch['words'], is_split_into_words=True)
        encoded['labels'] = []
        for i, own in enumerate(batch['tags']):
            ids = encoded.word_ids(i)
            encoded['labels'].append([-100 if w is None or w == last else own[w] for last, w in zip([None, *ids], ids)])
        return encoded

    table, n = datasets.Dataset.from_dict(dict(words=words, tags=tags)), len(words) / 1e3
    race('Building tagging data', once(lambda: TaggingDataset(words, tags, tok), n),
         {'`datasets.map` and `word_ids`': once(lambda: table.map(align, batched=True), n)}, 'ksentences/s', 2)
