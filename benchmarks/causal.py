"Language-model, copy-task, packed and mixed batches"
from types import SimpleNamespace

import datasets
import numpy as np
import torch
from fastai.text.data import LMDataLoader
from torch.utils.data import DataLoader

from fastdata import BatchDL, ByteTextTokenizer, Corpus, LMDataset, MixedDataset, PackedDataset, lm_dls, twin_dls

from .inputs import byte_ids, megatron_store
from .plain import Twins
from .stock import from_dsets
from .timing import BS, SL, looping, once, race, row


def lm_peers(text, raw, bs, sl):
    "The four peers, and a bare gather as the limit"
    from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
    from megatron.core.datasets.utils import Split
    ids, name = byte_ids(raw), text.tmp / f'lm{len(raw)}-{sl}'
    ids.tofile(name)
    mapped, docs, rng = np.memmap(name, np.uint16, 'r'), np.array_split(ids, len(ids) // 3000), np.random.default_rng(0)

    def stacked():
        while True:
            starts = torch.randint(len(mapped) - sl - 1, (bs,))
            yield [torch.stack([torch.from_numpy(mapped[i + k:i + k + sl].astype(np.int64)) for i in starts])
                   for k in (0, 1)]

    def gathered(windows=np.lib.stride_tricks.sliding_window_view(ids, sl)):  # noqa: B008
        while True:
            starts = rng.integers(len(windows) - 1, size=bs)
            yield [torch.from_numpy(windows[starts + k].astype(np.int64)) for k in (0, 1)]

    rows = datasets.Dataset.from_dict({'ids': ids[:len(ids) // (sl + 1) * (sl + 1)].reshape(-1,
                                                                                            sl + 1).astype(np.int32)})
    store = megatron_store(name, [[o] for o in docs])
    config = GPTDatasetConfig(
        random_seed=0, sequence_length=sl, path_to_cache=str(text.tmp), reset_position_ids=False,
        reset_attention_mask=False, eod_mask_loss=False, create_attention_mask=False,
        tokenizer=SimpleNamespace(eod=1, pad=0, eos=1, vocab_size=259, unique_identifiers={}))
    gpt = GPTDataset(store, str(name), np.arange(len(store), dtype=np.int32), None, Split.train, config)
    tensors = [torch.from_numpy(o.astype(np.int64)) for o in docs]
    loaders = {'`LMDataLoader`': LMDataLoader(tensors, bs=bs, seq_len=sl, shuffle=True, num_workers=0),
               'stacked memmap slices': stacked(), "Megatron's `GPTDataset`": DataLoader(gpt, bs, drop_last=True),
               '`datasets`': DataLoader(rows.with_format('torch'), bs, shuffle=True, drop_last=True),
               'limit: a bare NumPy gather': gathered()}
    return {peer: looping(loader, bs * sl / 1e6) for peer, loader in loaders.items()}


def tokens(loader):
    "A contender for a loader of full rows"
    return looping(loader, len(loader.dataset) * loader.dataset.width / len(loader) / 1e6)


def lm(text):
    for path, bs, sl, target in [(text.path, BS, SL, 10), (text.path, 8, 128, 1), (text.path, 64, 4096, 1),
                                 (text.sized(1), BS, SL, 1), (text.sized(240), BS, SL, 1)]:
        raw = path.read_bytes()
        peers = {k: v for k, v in lm_peers(text, raw, bs, sl).items() if target > 1 or not k.startswith('limit')}
        race(f'`lm_dls`, {bs} x {sl}, {len(raw) / 1e6:.0f} MB', tokens(lm_dls(path, sl, bs, device='cpu').train), peers,
             'Mtok/s', target)
    corpus = ByteTextTokenizer().encode_batch(text.lines)
    stored, held = (tokens(BatchDL(LMDataset(o, SL), shuffle=True)) for o in (corpus.save(text.tmp / 'saved'), corpus))
    race('Batches from a store', stored, {'batches from memory': held}, 'Mtok/s', 0.9, 9)


def twin(text):
    ours = tokens(twin_dls(SL, bs=BS, device='cpu').train)
    by_hand = from_dsets(Twins(range(12800), SL), BS * SL / 1e6)
    race('`twin_dls`', ours, {'item by item': by_hand}, 'Mtok/s', 20)


def pack(text):
    import trl
    rows = [np.frombuffer(o, np.uint8) for o in text.paragraphs]
    corpus, table = Corpus.from_seqs(rows, dtype='uint16'), datasets.Dataset.from_dict({'input_ids': rows})
    race('Packing, to the first batch', once(lambda: PackedDataset(corpus, 1024)[0], len(rows) / 1e6),
         {"trl's best fit": once(lambda: trl.pack_dataset(table, 1024, strategy='bfd'),
                                 len(rows) / 1e6)}, 'Mrows/s', 20, 3)
    theirs = 1 - corpus.n_tokens / 1024 / len(trl.pack_dataset(table, 1024, strategy='bfd'))
    ours = PackedDataset(corpus, 1024).padding
    row('Padding when packed', 100 * ours, "trl's best fit", 100 * theirs, '%', 1, theirs / ours)
    plain = {'`LMDataset`': tokens(BatchDL(LMDataset(corpus, SL), shuffle=True))}
    race('Packed batches', tokens(BatchDL(PackedDataset(corpus, SL), shuffle=True)), plain, 'Mtok/s', 0.5, 9)
    mix = MixedDataset([LMDataset(o, SL) for o in corpus.split('1,1,1')], [5, 3, 2])
    race('Mixed batches, three sources', tokens(BatchDL(mix, shuffle=True)), plain, 'Mtok/s', 0.5, 9)
