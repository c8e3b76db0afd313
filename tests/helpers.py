"Small data and one dataset of each kind"
import random
import subprocess
import sys
from pathlib import Path

import torch

import fastdata as fd

TOK = fd.ByteTextTokenizer(extra_ids=30, specials=['<mask>', '<cls>', '<sep>'])
WORDS = 'the a cat dog sat ran on under big red naïve mat tree sky , .'.split()


def sentences(n, seed=0, longest=8):
    rng = random.Random(seed)
    return [' '.join(rng.choices(WORDS, k=rng.randint(1, longest))) for _ in range(n)]


def corpus(n=45, seed=0):
    "Documents of three sentences"
    texts = sentences(n, seed)
    return fd.pre_tokenize(['\n'.join(texts[i:i + 3]) for i in range(0, n, 3)], TOK, sentences='lines')


def texts(n=37, seed=0): return TOK.encode_batch(sentences(n, seed))


def tagged(n=37, seed=0):
    words = [o.split() for o in sentences(n, seed)]
    return words, [['SHORT' if len(word) < 3 else 'LONG' for word in o] for o in words]


TASKS = {
    'twin': lambda: fd.TwinSequence(12, 37, mask=True),
    'fixed twin': lambda: fd.DeterministicTwinSequence(12, 37, seed=1),
    'lm': lambda: fd.LMDataset(corpus(), 24),
    'scattered lm': lambda: fd.LMDataset(corpus(90).split(0.5, seed=1)[0], 24),
    'documents': lambda: fd.DocumentDataset(texts(), 24),
    'packed': lambda: fd.PackedDataset(texts(), 24),
    'masked': lambda: fd.MaskedLMDataset(corpus(), 24),
    'masked texts': lambda: fd.MaskedLMDataset(texts(), 24, 'texts', whole_word=True),
    'joint': lambda: fd.JointLMDataset(corpus(), 24),
    'bert': lambda: fd.BertDataset(corpus(), 40, pairs='next'),
    't5': lambda: fd.T5Dataset(corpus(), 24),
    'megatron t5': lambda: fd.T5Dataset(corpus(), 40, 'megatron'),
    'pairs': lambda: fd.PairDataset(texts(), texts(seed=1)),
    'tagging': lambda: fd.TaggingDataset(*tagged(), TOK, seq_len=24),
    'labeled': lambda: fd.LabeledDataset(texts(), [i % 3 for i in range(37)]),
    'mixed': lambda: fd.MixedDataset([fd.MaskedLMDataset(corpus(n), 24) for n in (6, 45)], [1, 2], n=37),
    'mixed packed': lambda: fd.MixedDataset([fd.PackedDataset(texts(n), 24) for n in (6, 37)], [1, 2], n=37),
    'mixed pairs': lambda: fd.MixedDataset([fd.PairDataset(texts(n), texts(n, 1)) for n in (6, 37)], [1, 2], n=37),
}


def listed(batches): return [[o.tolist() for o in batch] for batch in batches]
def rows_of(corpus): return [o.tolist() for o in corpus]
def everything(dataset): return dataset.batch(range(len(dataset)))


def python(code, *args, check=True, **options):
    "Run `code` in a new interpreter that can import this folder"
    return subprocess.run([sys.executable, '-Wignore', '-c', code, *map(str, args)], cwd=Path(__file__).parent,
                          capture_output=True, text=True, check=check, timeout=300, **options)


class Bag(torch.nn.Module):
    "A model for any task: it embeds one input, and gives the logits that the task's targets need"
    def __init__(self, task):
        super().__init__()
        targets = task[0][task.n_inp:]
        self.at = 0 if task.trg_tok is None else 1
        n_ids = task.vocab_size if task.trg_tok is None else max(task.vocab_size, task.trg_tok.vocab_size)
        self.embed = torch.nn.Embedding(n_ids, 6)
        size = task.c or n_ids
        self.heads = torch.nn.ModuleList(torch.nn.Linear(6, size if o.ndim or len(targets) == 1 else 2)
                                         for o in targets)
        self.per_token = [bool(o.ndim) for o in targets]

    def forward(self, *inputs):
        h = self.embed(inputs[self.at])
        out = tuple(head(h if each else h[:, 0]) for head, each in zip(self.heads, self.per_token))
        return out if len(out) > 1 else out[0]
