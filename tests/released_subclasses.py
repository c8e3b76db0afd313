"""Users' subclasses, as released/subclasses.pkl holds them.

To write that file again, run this module with commit 1b0bf7a first on PYTHONPATH.
"""
import pickle

import numpy as np
import torch
from released_cases import FOLDER, KeywordModel

import fastdata as fd
from fastdata.tokenizers.base import TextTokenizer


class Digits(TextTokenizer):
    itos = list('0123456789')
    vocab_size = 10

    def __init__(self, plus):
        self.plus = plus
        roles = dict.fromkeys(['pad', 'unk', 'bos', 'eos', 'mask', 'cls', 'sep'])
        super().__init__(roles, {}, False, False)

    def _encode_one(self, text):
        return np.array([int(digit) + self.plus for digit in text])


class Lowered(fd.ByteTextTokenizer):
    def __init__(self, lower):
        super().__init__(add_eos=True)
        self.lower = lower

    def __call__(self, text):
        return super().__call__(text.lower() if self.lower else text)


class Weighted(fd.ScoredLoss):
    def __init__(self, weight):
        super().__init__(label_smoothing=0.1)
        self.weight = weight


class TaggedDL(fd.BatchDL):
    def __init__(self, *args, tag='', **options):
        super().__init__(*args, **options)
        self.tag = tag


class Scaled(fd.HFModel):
    def __init__(self, model, task):
        super().__init__(model, task)
        self.scale = torch.nn.PReLU(init=0.5)

    def forward(self, x):
        return self.scale(super().forward(x))


def scaled():
    "A model with a layer of its own, and an input for it"
    torch.manual_seed(0)
    return Scaled(KeywordModel(128, 2), fd.TwinSequence(8, 8)), torch.arange(8)[None]


def main():
    dl = TaggedDL(fd.TwinSequence(8, 8), 4, seed=0, tag='mine')
    things = Digits(1), Lowered(True), Weighted(3), dl, scaled()[0]
    (FOLDER / 'subclasses.pkl').write_bytes(pickle.dumps(things))


if __name__ == '__main__':
    import released_subclasses  # so that the pickle names this module, and not __main__
    released_subclasses.main()
