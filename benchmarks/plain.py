"Each task as a careful user would write it by hand. Where that is simpler than ours, it does less work."
import random
from collections import Counter
from itertools import chain, groupby

import numpy as np
import pandas as pd
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset, default_collate

from .inputs import byte_ids

MASK, CLS, SEP = 259, 260, 261


def trues(n): return torch.ones(n, dtype=torch.bool)
def text(ids): return bytes(o - 3 for o in ids if 3 <= o < 259).decode(errors='replace')
def read(path): return path.read_text().encode()


def masked(x):
    chosen = torch.rand(len(x)) < 0.15
    return x.masked_fill(chosen, MASK), x.masked_fill(~chosen, -100)


class Windows(Dataset):
    names = 'input_ids', 'labels'
    collate = staticmethod(default_collate)

    def __init__(self, path, sl): self.ids, self.sl = byte_ids(read(path)), sl
    def __len__(self): return (len(self.ids) - 1) // self.sl
    def window(self, at): return torch.from_numpy(self.ids[at:at + self.sl].astype(np.int64))
    def __getitem__(self, i): return self.window(i * self.sl), self.window(i * self.sl + 1)
    def for_collate(self): return self
    def as_dict(self, batch): return {name: o.long() for name, o in zip(self.names, batch)}
    def decode(self, sample): return text(sample[0].tolist()), text(sample[-1].tolist())


class Twins(Windows):
    def __init__(self, n, sl): self.n, self.sl = n, sl
    def __len__(self): return self.n
    def decode(self, sample): return [' '.join(map(str, o.tolist())) for o in sample]

    def __getitem__(self, i):
        w = torch.randint(1, 128, (self.sl // 2,))
        w[0] = 0
        x = torch.cat([w, w])
        return x, x.roll(-1)


class FixedTwins(Twins):
    def __init__(self, n, sl):
        self.n, self.x = n, torch.randint(1, 128, (n, sl // 2)).repeat(1, 2)
        self.x[:, ::sl // 2] = 0
        self.y = self.x.roll(-1, 1)

    def views(self, i): return self.x[i], self.y[i]  # whoever edits these changes the data
    def __getitem__(self, i): return self.x[i].clone(), self.y[i].clone()


class Mixed(Windows):
    def __init__(self, path, sl):
        super().__init__(path, sl)
        self.sources = np.array_split(self.ids, 3)

    def __getitem__(self, i):
        ids, = random.choices(self.sources, cum_weights=(5, 8, 10))
        at = int(random.random() * ((len(ids) - 1) // self.sl)) * self.sl
        return tuple([torch.from_numpy(ids[o:o + self.sl].astype(np.int64)) for o in (at, at + 1)])


class Masked(Windows):
    names = 'input_ids', 'attention_mask', 'labels'

    def __getitem__(self, i):
        x, y = masked(self.window(i * self.sl))
        return x, trues(self.sl), y

    def decode(self, sample):
        x, y = sample[0].tolist(), sample[self.names.index('labels')].tolist()
        runs = ((chosen, *zip(*run)) for chosen, run in groupby(zip(x, y), lambda o: o[1] >= 0))
        return text(x), ''.join(f'[{text(b)}]' if chosen else text(a) for chosen, a, b in runs)


class Joint(Masked):
    names = 'input_ids', 'decoder_input_ids', 'attention_mask', 'labels', 'next'

    def __getitem__(self, i):
        clean = self.window(i * self.sl)
        x, y = masked(clean)
        return x, clean, trues(self.sl), y, self.window(i * self.sl + 1)


class Bert(Masked):
    names = 'input_ids', 'token_type_ids', 'attention_mask', 'labels', 'next_sentence_label'

    def __init__(self, path, sl):
        self.sl, self.samples, room = sl, [], sl - 3
        for document in read(path).split(b'\n\n'):
            size = sl
            for line in document.split(b'\n'):
                for at in range(0, len(line), room):
                    if (size := size + len(part := line[at:at + room])) > room:
                        self.samples.append([])
                        size = len(part)
                    self.samples[-1].append(part)

    def __len__(self): return len(self.samples)

    def __getitem__(self, i):
        cut, swap = random.randint(1, len(lines := self.samples[i])), random.getrandbits(1)
        a, b = [byte_ids(b''.join(o)) for o in (lines[:cut], lines[cut:])][::1 - 2 * swap]
        x, types = np.zeros((2, self.sl), np.int64)
        x[:(n := len(a) + len(b) + 3)] = np.concatenate([[CLS], a, [SEP], b, [SEP]])
        types[len(a) + 2:n] = 1
        x, y = masked(torch.from_numpy(x))
        return x, torch.from_numpy(types), torch.arange(self.sl) < n, y, torch.tensor(swap)


class Spans(Windows):
    names = 'input_ids', 'decoder_input_ids', 'attention_mask', 'labels'

    def row(self, i): return self.ids[i * self.sl:i * self.sl + self.sl].astype(np.int64)

    def __getitem__(self, i):
        row, noise = self.row(i), round(0.15 * self.sl)
        spans = max(round(noise / 3), 1)
        sizes = [np.diff([0, *sorted(random.sample(range(1, n), spans - 1)), n]) for n in (self.sl - noise, noise)]
        chosen = np.tile([False, True], spans).repeat(np.stack(sizes, 1).ravel())
        firsts, sentinels = np.flatnonzero(chosen[1:] & ~chosen[:-1]) + 1, MASK + np.arange(spans)
        y = np.append(np.insert(row[chosen], sizes[1].cumsum() - sizes[1], sentinels), 1)
        row[firsts], chosen[firsts] = sentinels, False
        x = torch.from_numpy(np.append(row[~chosen], 1))
        return x, torch.from_numpy(np.append(0, y[:-1])), trues(len(x)), torch.from_numpy(y)

    def decode(self, sample):
        return [''.join(''.join(f'<{o}>' for o in run) if sentinel else text(run)
                        for sentinel, run in groupby(ids.tolist(), lambda o: o >= MASK)) for ids in sample[::3]]


class SentenceSpans(Spans):
    "Over samples of whole sentences. It corrupts their padding too."
    __init__, __len__ = Bert.__init__, Bert.__len__

    def row(self, i): return byte_ids(b''.join(self.samples[i]).ljust(self.sl)).astype(np.int64)


class Packed(Windows):
    names = 'input_ids', 'position_ids', 'doc_ids', 'labels'

    def __init__(self, path, sl):
        self.sl, self.rows, size = sl, [], sl
        for piece in Documents(path, sl).rows:
            if (size := size + len(piece)) > sl:
                self.rows.append([])
                size = len(piece)
            self.rows[-1].append(piece)

    def __len__(self): return len(self.rows)

    def __getitem__(self, i):
        (x, positions, docs), y, at = np.zeros((3, self.sl), np.int64), np.full(self.sl, -100), 0
        for k, piece in enumerate(self.rows[i], 1):
            x[at:(end := at + len(piece))] = byte_ids(piece)
            positions[at:end], docs[at:end], y[at:end - 1], at = np.arange(end - at), k, x[at + 1:end], end
        return tuple(map(torch.from_numpy, (x, positions, docs, y)))

    def as_dict(self, batch):
        allowed = (batch[2][:, None, :, None] == batch[2][:, None, None, :]).tril_()
        return super().as_dict(batch) | dict(attention_mask=torch.where(allowed, 0., -torch.inf))


class Ragged(Windows):
    "Rows of any length. `ds[i]` pads to the full width, and `collate` to the longest of a batch."
    names, pads = ('input_ids', 'attention_mask', 'labels'), (0, False, -100)

    def __len__(self): return len(self.rows)
    def for_collate(self): return _Unpadded(self)

    def __getitem__(self, i):
        out = []
        for array, pad in zip(self.row(i), self.pads):
            if pad is not None:
                array, real = np.full(self.sl, pad), array
                array[:len(real)] = real
            out.append(torch.from_numpy(array))
        return tuple(out)

    def collate(self, rows):
        return [torch.stack(o) if pad is None else pad_sequence(o, True, pad) for o, pad in zip(zip(*rows), self.pads)]

    def numbered(self, rows):
        "`rows` of words as arrays, under a vocabulary built from them"
        self.itos = ['<pad>', '<bos>', '<eos>', *(o for o, _ in Counter(chain.from_iterable(rows)).most_common())]
        stoi = {o: i for i, o in enumerate(self.itos)}
        return [np.array([stoi[o] for o in row], np.int64) for row in rows]

    def words(self, ids): return ' '.join(self.itos[o] for o in ids.tolist() if o > 0)


class _Unpadded(Dataset):
    def __init__(self, data): self.data = data
    def __len__(self): return len(self.data)
    def __getitem__(self, i): return tuple(map(torch.from_numpy, self.data.row(i)))


class Documents(Ragged):
    names, pads = ('input_ids', 'labels'), (0, -100)

    def __init__(self, path, sl):
        self.sl, self.rows = sl, [o[at:at + sl] for o in read(path).split(b'\n\n') for at in range(0, len(o), sl)]

    def row(self, i): return (x := byte_ids(self.rows[i]).astype(np.int64)), np.append(x[1:], -100)


class Labeled(Ragged):
    pads = 0, False, None

    def __init__(self, path, sl, split):
        frame = pd.read_csv(path, keep_default_na=False)
        self.sl, self.rows, (self.y,
                             self.classes) = sl, self.numbered([*map(split, frame.text)]), frame.label.factorize()

    def row(self, i): return self.rows[i], np.ones(len(self.rows[i]), bool), np.array(self.y[i])
    def decode(self, sample): return self.words(sample[0]), self.classes[int(sample[2])]


class Pairs(Ragged):
    names, pads = Spans.names, (0, 0, False, -100)

    def __init__(self, paths, sl, split):
        self.sl = sl
        self.targets, self.rows = (self.numbered([*map(split, o.read_text().splitlines())]) for o in paths[::-1])

    def row(self, i):
        x, y = self.rows[i], np.concatenate([[1], self.targets[i], [2]])
        return x, y[:-1], np.ones(len(x), bool), y[1:]

    def decode(self, sample): return self.words(sample[0]), self.words(sample[3])


class Tagged(Ragged):
    def __init__(self, path, sl):
        sentences = [[o.split('\t') for o in part.splitlines()] for part in path.read_text().strip().split('\n\n')]
        words, tags = zip(*(zip(*o[at:at + sl]) for o in sentences for at in range(0, len(o), sl)))
        self.sl, self.tags, self.classes, self.rows = sl, self.numbered(tags), self.itos, self.numbered(words)

    def row(self, i): return self.rows[i], np.ones(len(self.rows[i]), bool), self.tags[i]

    def decode(self, sample):
        pairs = zip(sample[0].tolist(), sample[2].tolist())
        return self.words(sample[0]), ' '.join(f'{self.itos[x]}/{self.classes[y]}' for x, y in pairs if y >= 0)
