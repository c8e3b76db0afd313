"Finding the runs of tokens that held-out text shares with training"
import numpy as np

import fastdata as fd

from .scale import watched
from .timing import once, race, row

RUN = 50
PARAGRAPHS_IN_A_DOCUMENT = 20


def with_a_set(train, held_out):
    "Each document's share. The set holds the held-out runs, which is the quicker way round."
    def runs(ids): return zip(*(ids[i:] for i in range(RUN)))

    documents = [ids.tolist() for ids in held_out]
    ours = {run for ids in documents for run in runs(ids)}
    shared = set()
    for ids in train: shared |= ours.intersection(runs(ids.tolist()))
    shares = []
    for ids in documents:
        is_shared = np.zeros(len(ids), bool)
        for start, run in enumerate(runs(ids)):
            if run in shared: is_shared[start:start + RUN] = True
        shares.append(is_shared.mean())
    return shares


def overlap(text):
    paragraphs = [each.decode(errors='ignore') for each in text.paragraphs]
    documents = ['\n\n'.join(paragraphs[first:first + PARAGRAPHS_IN_A_DOCUMENT])
                 for first in range(0, len(paragraphs), PARAGRAPHS_IN_A_DOCUMENT)]
    corpus = fd.pre_tokenize(documents, 'openai-community/gpt2').with_tok(None)
    train, held_out = corpus.split(0.02, seed=0)
    train = train.save(text.tmp / 'overlap-train')
    held_out = held_out.save(text.tmp / 'overlap-held-out')
    if fd.overlap(train, held_out, RUN).shares.tolist() != with_a_set(train, held_out):
        raise AssertionError('overlap and the set disagree')
    millions = corpus.n_tokens / 1e6
    race(f'`overlap`, runs of {RUN}', once(lambda: fd.overlap(train, held_out, RUN), millions),
         {'A set of tuples': once(lambda: with_a_set(train, held_out), millions)}, 'Mtok/s',
         target=50, rounds=3)

    fd.Corpus.concat([train] * 30, text.tmp / 'overlap-large')
    small, large = (watched('fastdata.overlap(*sys.argv[1:])', text.tmp / name, text.tmp / 'overlap-held-out')
                    for name in ('overlap-train', 'overlap-large'))
    row('`overlap`: peak memory with 30 times the training text', large.megabytes, 'With the text once',
        small.megabytes, 'MB')
