"Language-model, copy-task, packed and mixed batches"
from types import SimpleNamespace

import datasets
import numpy as np
import torch
from fastai.text.data import LMDataLoader
from torch.utils.data import DataLoader

import fastdata as fd

from .inputs import byte_ids, megatron_store
from .plain import Twins
from .stock import from_dsets
from .timing import BS, SL, looping, once, race, row


def stacked_slices(path, bs, sl):
    "Batches as nanoGPT makes them"
    mapped = np.memmap(path, np.uint16, 'r')

    def stacked(starts):
        return torch.stack([torch.from_numpy(mapped[i:i + sl].astype(np.int64)) for i in starts])

    while True:
        starts = torch.randint(len(mapped) - sl - 1, (bs,))
        yield stacked(starts), stacked(starts + 1)


def bare_gather(ids, bs, sl):
    "Windows at random, with no epochs, ranks or resuming"
    windows = np.lib.stride_tricks.sliding_window_view(ids, sl)
    rng = np.random.default_rng(0)
    while True:
        starts = rng.integers(len(windows) - 1, size=bs)
        yield [torch.from_numpy(windows[starts + shift].astype(np.int64)) for shift in (0, 1)]


def megatron_gpt(prefix, documents, sl):
    from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
    from megatron.core.datasets.utils import Split
    store = megatron_store(prefix, [[ids] for ids in documents])
    config = GPTDatasetConfig(
        random_seed=0, sequence_length=sl, path_to_cache=str(prefix.parent),
        reset_position_ids=False, reset_attention_mask=False, eod_mask_loss=False,
        create_attention_mask=False,
        tokenizer=SimpleNamespace(eod=1, pad=0, eos=1, vocab_size=259, unique_identifiers={}))
    every_document = np.arange(len(store), dtype=np.int32)
    return GPTDataset(store, str(prefix), every_document, None, Split.train, config)


def lm_peers(text, raw, bs, sl):
    "The loaders of other libraries, and nanoGPT's"
    ids = byte_ids(raw)
    path = text.tmp / f'lm{len(raw)}-{sl}'
    ids.tofile(path)
    documents = np.array_split(ids, len(ids) // 3000)
    tensors = [torch.from_numpy(document.astype(np.int64)) for document in documents]
    rows = ids[:len(ids) - len(ids) % (sl + 1)].reshape(-1, sl + 1).astype(np.int32)
    table = datasets.Dataset.from_dict({'ids': rows}).with_format('torch')
    gpt = megatron_gpt(path, documents, sl)
    loaders = {
        '`LMDataLoader`': LMDataLoader(tensors, bs=bs, seq_len=sl, shuffle=True, num_workers=0),
        'stacked memmap slices': stacked_slices(path, bs, sl),
        "Megatron's `GPTDataset`": DataLoader(gpt, bs, drop_last=True),
        '`datasets`': DataLoader(table, bs, shuffle=True, drop_last=True)}
    return {peer: looping(loader, bs * sl / 1e6) for peer, loader in loaders.items()}


def tokens(loader):
    "A contender for a loader of full rows"
    return looping(loader, len(loader.dataset) * loader.dataset.width / len(loader) / 1e6)


def shuffled(dataset):
    "A contender for shuffled batches of `dataset`"
    return tokens(fd.BatchDL(dataset, BS, shuffle=True))


def lm(text):
    for path, bs, sl, target in [(text.path, BS, SL, 10),
                                 (text.path, 8, 128, 1),
                                 (text.path, 64, 4096, 1),
                                 (text.sized(1), BS, SL, 1),
                                 (text.sized(240), BS, SL, 1)]:
        raw = path.read_bytes()
        ours = tokens(fd.lm_dls(path, sl, bs, device='cpu').train)
        job = f'`lm_dls`, {bs} x {sl}, {len(raw) / 1e6:.0f} MB'
        by_hand = looping(bare_gather(byte_ids(raw), bs, sl), bs * sl / 1e6)
        race(job, ours, {'five lines of NumPy': by_hand}, 'Mtok/s', None, rounds=3)
        race(job, ours, lm_peers(text, raw, bs, sl), 'Mtok/s', target, rounds=3)
    corpus = fd.ByteTextTokenizer().encode_batch(text.lines)
    stored = shuffled(fd.LMDataset(corpus.save(text.tmp / 'saved'), SL))
    held = shuffled(fd.LMDataset(corpus, SL))
    race('Batches from a store', stored, {'batches from memory': held}, 'Mtok/s', 0.9, rounds=9)


def twin(text):
    ours = tokens(fd.twin_dls(SL, bs=BS, device='cpu').train)
    by_hand = from_dsets(Twins(range(12800), SL), BS * SL / 1e6)
    race('`twin_dls`', ours, {'item by item': by_hand}, 'Mtok/s', 20)


def pack(text):
    import trl
    rows = [np.frombuffer(paragraph, np.uint8) for paragraph in text.paragraphs]
    corpus = fd.Corpus.from_seqs(rows, dtype='uint16')
    table = datasets.Dataset.from_dict({'input_ids': rows})

    def pack_theirs(): return trl.pack_dataset(table, 1024, strategy='bfd')

    millions = len(rows) / 1e6
    race('Packing, to the first batch', once(lambda: fd.PackedDataset(corpus, 1024)[0], millions),
         {"trl's best fit": once(pack_theirs, millions)}, 'Mrows/s', 20, rounds=3)
    ours = fd.PackedDataset(corpus, 1024).padding
    theirs = 1 - corpus.n_tokens / 1024 / len(pack_theirs())
    row('Padding when packed', 100 * ours, "trl's best fit", 100 * theirs, '%', 1, theirs / ours)
    by_length = fd.Loader(fd.DocumentDataset(corpus, 1024), None, BS * SL, shuffle=True)
    grouped = 1 - corpus.n_tokens / sum(x.numel() for x, _ in by_length)
    row('Padding when packed', 100 * ours, 'grouped by length', 100 * grouped, '%',
        ratio=grouped / ours)
    windows = {'`LMDataset`': shuffled(fd.LMDataset(corpus, SL))}
    race('Packed batches', shuffled(fd.PackedDataset(corpus, SL)), windows, 'Mtok/s', 0.5, rounds=9)
    mix = fd.MixedDataset([fd.LMDataset(part, SL) for part in corpus.split('1,1,1')], [5, 3, 2])
    race('Mixed batches, three sources', shuffled(mix), windows, 'Mtok/s', 0.5, rounds=9)
