"The other ways in, each beside the plain code that a user would write, and text unlike the benchmark's"
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader

from fastdata import BatchDL, ByteTextTokenizer, LMDataset, MaskedLMDataset, TwinSequence, lm_dls, mlm_dls, pre_tokenize

from .causal import PlainTwins, stock, tokens
from .inputs import byte_ids
from .timing import BS, SL, calling, looping, once, race


class PlainWindows(torch.utils.data.Dataset):
    def __init__(self, ids): self.ids = ids
    def __len__(self): return (len(self.ids) - 1) // SL

    def __getitem__(self, i):
        return tuple(torch.from_numpy(self.ids[i * SL + k:i * SL + k + SL].astype(np.int64)) for k in (0, 1))


class PlainMasked(PlainWindows):
    def __getitem__(self, i):
        x = torch.from_numpy(self.ids[i * SL:i * SL + SL].astype(np.int64))
        chosen = torch.rand(SL) < 0.15
        return x.masked_fill(chosen, 259), torch.ones(SL, dtype=torch.bool), x.masked_fill(~chosen, -100)


def ways(text):
    tok, ids = ByteTextTokenizer(specials=['<mask>']), byte_ids(text.raw)
    corpus, amount = pre_tokenize(text.path, tok), BS * SL / 1e6
    for name, ours, plain in [('causal', LMDataset(corpus, SL), PlainWindows(ids)),
                              ('copy task', TwinSequence(SL, 12800), PlainTwins()),
                              ('masked', MaskedLMDataset(corpus, SL), PlainMasked(ids))]:
        race(f'Stock `from_dsets`, {name}', stock(ours), {'plain code': stock(plain)}, 'Mtok/s', rounds=9)
        mine, theirs = (looping(DataLoader(o, BS, shuffle=True), amount) for o in (ours, plain))
        race(f"torch's `DataLoader`, {name}", mine, {'plain code': theirs}, 'Mtok/s')
        mine, theirs = (calling(lambda o=o: o[77]) for o in (ours, plain))
        race(f'`ds[i]`, {name}', mine, {'plain code': theirs}, 'k/s', rounds=9)
    windows = LMDataset(corpus, SL)
    x, y = batch = BatchDL(windows).one_batch()
    race('`as_dict`', calling(lambda: windows.as_dict(batch)),
         {'plain code': calling(lambda: torch.cat([torch.full((BS, 1), -100), y[:, :-1]], 1))}, 'k/s')
    race('Decoding a row', calling(lambda: tok.decode(x[0])),
         {'plain code': calling(lambda: bytes(o - 3 for o in x[0].tolist()
                                              if 3 <= o < 259).decode(errors='replace'))}, 'k/s')
    corpus.save(text.tmp / 'saved')
    info, load = ([Path(sys.executable).with_name('fastdata'), 'info', text.tmp / 'saved'],
                  [sys.executable, '-c', 'import torch'])
    mine, theirs = (once(lambda o=o: subprocess.check_output(o), 1) for o in (info, load))
    race('`fastdata info`', mine, {'importing torch': theirs}, 'runs/s', rounds=3)


def texts(text):
    rng = np.random.default_rng(0)
    han = rng.integers(0x4E00, 0x9FA5, 4_000_000)
    han[rng.random(len(han)) < 0.02] = 10
    sources = sorted(Path(sysconfig.get_path('stdlib')).glob('*.py'))
    kinds = {'Chinese characters': han.astype('<u4').tobytes().decode('utf-32-le').encode(),
             'source code': b''.join(o.read_bytes() for o in sources), 'CRLF': text.raw.replace(b'\n', b'\r\n'),
             'one line': text.raw.replace(b'\n', b' '), 'a word a line': b'\n'.join(text.raw.split())}
    path, usual = text.tmp / 'other.txt', tokens(mlm_dls(text.path, whole_word=True, device='cpu').train)
    for kind, raw in kinds.items():
        path.write_bytes(raw)
        race(f'`lm_dls` to its first batch, {kind}',
             once(lambda: lm_dls(path, device='cpu').one_batch(), len(raw) / 1e6),
             {'`read_text` and NumPy, with no batch': once(lambda: byte_ids(path.read_text().encode()),
                                                           len(raw) / 1e6)}, 'MB/s')
        race(f'Whole-word masking, {kind}', tokens(mlm_dls(path, whole_word=True, device='cpu').train),
             {"the benchmark's text": usual}, 'Mtok/s', None, 3)
