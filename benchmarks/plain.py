"Each task as a careful user would write it by hand. Most do less work than ours."
import random

import numpy as np
import torch
from torch import from_numpy
from torch.utils.data import Dataset

PAD, EOS, BOS = 0, 1, 2
MASK, CLS, SEP = 259, 260, 261
FIRST_SENTINEL = 262
IGNORE = -100
RATE = 0.15


def trues(n): return torch.ones(n, dtype=torch.bool)


def masked(x):
    chosen = torch.rand(len(x)) < RATE
    return x.masked_fill(chosen, MASK), x.masked_fill(~chosen, IGNORE)


def padded(array, width, pad):
    row = np.full(width, pad)
    row[:len(array)] = array
    return from_numpy(row)


def filled(pieces, room):
    "`pieces` in order, in groups of at most `room` tokens"
    groups = [[]]
    size = 0
    for piece in pieces:
        if size + len(piece) > room:
            groups.append([])
            size = 0
        groups[-1].append(piece)
        size += len(piece)
    return groups


class Plain(Dataset):
    "A row for each of `items`"
    def __init__(self, items, width):
        self.items = items
        self.width = width

    def __len__(self): return len(self.items)


class Windows(Plain):
    "`items` is one array of ids"
    def __len__(self): return (len(self.items) - 1) // self.width
    def window(self, start): return self.items[start:start + self.width].astype(np.int64)

    def __getitem__(self, i):
        start = i * self.width
        return from_numpy(self.window(start)), from_numpy(self.window(start + 1))


class Mixed(Windows):
    def __init__(self, ids, width):
        super().__init__(ids, width)
        self.sources = [Windows(part, width) for part in np.array_split(ids, 3)]

    def __getitem__(self, i):
        source, = random.choices(self.sources, cum_weights=(5, 8, 10))
        return source[int(random.random() * len(source))]


class Twins(Plain):
    def __getitem__(self, i):
        w = torch.randint(1, 128, (self.width // 2,))
        w[0] = 0
        x = torch.cat([w, w])
        return x, x.roll(-1)


class FixedTwins(Plain):
    def __init__(self, items, width):
        super().__init__(items, width)
        self.x = torch.randint(1, 128, (len(items), width // 2)).repeat(1, 2)
        self.x[:, ::width // 2] = 0
        self.y = self.x.roll(-1, 1)

    def __getitem__(self, i): return self.x[i].clone(), self.y[i].clone()


class Masked(Windows):
    def __getitem__(self, i):
        x, y = masked(from_numpy(self.window(i * self.width)))
        return x, trues(self.width), y


class Joint(Windows):
    def __getitem__(self, i):
        clean, following = super().__getitem__(i)
        x, y = masked(clean)
        return x, clean, trues(self.width), y, following


class Bert(Plain):
    "Each of `items` is a list of sentences"
    def __getitem__(self, i):
        sentences = self.items[i]
        cut = random.randint(1, len(sentences))
        swap = random.getrandbits(1)
        first = sentences[cut:] if swap else sentences[:cut]
        second = sentences[:cut] if swap else sentences[cut:]
        ids = np.concatenate([[CLS], *first, [SEP], *second, [SEP]])
        types = np.zeros(self.width, np.int64)
        types[sum(map(len, first)) + 2:len(ids)] = 1
        x, y = masked(padded(ids, self.width, PAD))
        return x, from_numpy(types), torch.arange(self.width) < len(ids), y, torch.tensor(swap)


def random_parts(total, n_parts):
    return np.diff([0, *sorted(random.sample(range(1, total), n_parts - 1)), total])


class Spans(Windows):
    def __getitem__(self, i):
        row = self.window(i * self.width)
        n_noise = round(RATE * self.width)
        n_spans = max(round(n_noise / 3), 1)
        kept_sizes = random_parts(self.width - n_noise, n_spans)
        noise_sizes = random_parts(n_noise, n_spans)
        sizes = np.stack([kept_sizes, noise_sizes], 1).ravel()
        chosen = np.tile([False, True], n_spans).repeat(sizes)
        sentinels = FIRST_SENTINEL + np.arange(n_spans)
        y = np.append(np.insert(row[chosen], noise_sizes.cumsum() - noise_sizes, sentinels), EOS)
        firsts = np.flatnonzero(chosen[1:] & ~chosen[:-1]) + 1
        row[firsts] = sentinels
        chosen[firsts] = False
        x = np.append(row[~chosen], EOS)
        return from_numpy(x), from_numpy(np.append(PAD, y[:-1])), trues(len(x)), from_numpy(y)


class Packed(Plain):
    "Each of `items` is a list of documents"
    def __getitem__(self, i):
        x, positions, doc_ids = np.zeros((3, self.width), np.int64)
        y = np.full(self.width, IGNORE)
        start = 0
        for doc_id, document in enumerate(self.items[i], 1):
            end = start + len(document)
            x[start:end] = document
            y[start:end - 1] = document[1:]
            positions[start:end] = np.arange(len(document))
            doc_ids[start:end] = doc_id
            start = end
        return tuple(map(from_numpy, (x, positions, doc_ids, y)))


class Documents(Plain):
    def __getitem__(self, i):
        ids = self.items[i]
        return padded(ids, self.width, PAD), padded(ids[1:], self.width, IGNORE)


class Ragged(Plain):
    "Each of `items` is some ids and their target"
    def inputs(self, ids):
        return padded(ids, self.width, PAD), padded(np.ones(len(ids), bool), self.width, False)


class Labeled(Ragged):
    def __getitem__(self, i):
        ids, label = self.items[i]
        return *self.inputs(ids), from_numpy(np.array(label))


class Tagged(Ragged):
    def __getitem__(self, i):
        ids, tags = self.items[i]
        return *self.inputs(ids), padded(tags, self.width, IGNORE)


class Pairs(Ragged):
    def __getitem__(self, i):
        source, target = self.items[i]
        x, mask = self.inputs(source)
        y = np.concatenate([[BOS], target, [EOS]])
        return x, padded(y[:-1], self.width, PAD), mask, padded(y[1:], self.width, IGNORE)
