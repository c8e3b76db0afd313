"Train a small byte-level model on a text, then one on the copy task: python examples/demo.py [TEXT]"
import sys
from pydoc_data.topics import topics

import numpy as np
from fastai.text.all import Callback, Learner, set_seed

from fastdata import BatchDL, LMDataset, MaskedAccuracy, MixedDataset, bpc, lm_dls, twin_dls
from fastdata.tutorials.models import TinyTransformer

SEQ_LEN, BS, ROUNDS, STEPS = 64, 32, 5, 300


def train(dls, model, metric, lr):
    "Train for some rounds, print the validation `metric` after each, and return the last"
    def report(cb): print(f'  round {cb.epoch + 1}: {cb.metrics[0].name} {cb.metrics[0].value:.3f}', flush=True)
    learn = Learner(dls, model, metrics=metric, cbs=Callback(after_epoch=report))
    with learn.no_bar(), learn.no_logging(): learn.fit_one_cycle(ROUNDS, lr)
    return learn.recorder.values[-1][-1]


def language_model(source):
    try: dls = lm_dls(source, seq_len=SEQ_LEN, bs=BS)
    except (OSError, ValueError) as e: sys.exit(str(e))
    print(f'Training on {dls.train_ds.corpus}\n')
    dls.show_batch(max_n=3)

    # Bound both loaders, so that the demo takes as long on a gigabyte as on a megabyte
    held_out = dls.valid_ds.corpus
    held_out = held_out.cut(0, min(held_out.n_tokens, 200_000))
    dls.valid = dls.valid.new(LMDataset(held_out, SEQ_LEN, allow_short=True))
    dls.train = BatchDL(MixedDataset([dls.train_ds], [1], n=STEPS * BS), BS, shuffle=True, device=dls.device)

    shares = np.unique(held_out.tokens, return_counts=True)[1] / held_out.n_tokens
    entropy = -shares @ np.log2(shares)
    print(f'\nUnigram entropy of the validation text: {entropy:.3f} bits per byte')
    bits = train(dls, TinyTransformer(dls.vocab_size, SEQ_LEN, width=96), bpc, 6e-3)
    print(f'Validation: {bits:.3f} bits per byte, {1 - bits / entropy:.0%} below the unigram entropy')


def copy_task():
    print('\nThe copy task\n')
    dls = twin_dls(32, n_items=64 * 40, bs=64)
    dls.show_batch(max_n=1)
    print(f'\nAccuracy on fresh sequences: {train(dls, TinyTransformer(128, 32, layers=1), MaskedAccuracy, 1e-2):.1%}')


if __name__ == '__main__':
    set_seed(0)
    language_model(sys.argv[1] if sys.argv[1:] else list(dict.fromkeys(topics.values())))  # Python's own help texts
    copy_task()
