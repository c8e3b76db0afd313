"""Train a small byte-level model on a text, then another on the copy task.

Usage: python examples/demo.py [TEXT]
TEXT is a file, a folder or a glob. The default is Python's own help texts.
"""
import sys

import numpy as np
from fastai.text.all import Callback, Learner, set_seed

from fastdata import BatchDL, LMDataset, MaskedAccuracy, MixedDataset, bpc, lm_dls, twin_dls
from fastdata.tutorials.models import TinyTransformer
from fastdata.tutorials.texts import help_topics

SEQ_LEN = 64
BATCH_SIZE = 32
ROUNDS = 5
STEPS_IN_A_ROUND = 300
MOST_VALIDATION_TOKENS = 200_000


class PrintMetric(Callback):
    "Prints the validation metric after each round"
    def after_epoch(self):
        metric = self.metrics[0]
        print(f'  round {self.epoch + 1}: {metric.name} {metric.value:.3f}', flush=True)


def train(dls, model, metric, learning_rate):
    "Train `model`, and return its last validation `metric`"
    learn = Learner(dls, model, metrics=metric, cbs=PrintMetric())
    with learn.no_bar(), learn.no_logging():
        learn.fit_one_cycle(ROUNDS, learning_rate)
    return learn.final_record[-1]


def limit_rounds(dls):
    "Make a round take as long on a gigabyte of text as on a megabyte"
    rows = MixedDataset([dls.train_ds], weights=[1], n=STEPS_IN_A_ROUND * BATCH_SIZE)
    dls.train = BatchDL(rows, BATCH_SIZE, shuffle=True, device=dls.device)

    held_out = dls.valid_ds.corpus
    held_out = held_out.cut(0, min(held_out.n_tokens, MOST_VALIDATION_TOKENS))
    dls.valid = dls.valid.new(LMDataset(held_out, SEQ_LEN, allow_short=True))


def unigram_entropy(corpus):
    "The bits per token of a model that knows only how common each token is"
    _, counts = np.unique(corpus.tokens, return_counts=True)
    shares = counts / corpus.n_tokens
    return -shares @ np.log2(shares)


def language_model(source):
    try:
        dls = lm_dls(source, seq_len=SEQ_LEN, bs=BATCH_SIZE)
    except (OSError, ValueError) as error:
        sys.exit(str(error))
    print(f'Training on {dls.train_ds.corpus}\n')
    dls.show_batch(max_n=3)
    limit_rounds(dls)

    entropy = unigram_entropy(dls.valid_ds.corpus)
    print(f'\nUnigram entropy of the validation text: {entropy:.3f} bits per byte')
    model = TinyTransformer(dls.vocab_size, SEQ_LEN, width=96)
    bits = train(dls, model, bpc, learning_rate=6e-3)
    saving = 1 - bits / entropy
    print(f'Validation: {bits:.3f} bits per byte, {saving:.0%} below the unigram entropy')


def copy_task():
    print('\nThe copy task\n')
    dls = twin_dls(seq_len=32, n_items=2560, bs=64)
    dls.show_batch(max_n=1)
    model = TinyTransformer(dls.vocab_size, seq_len=32, layers=1)
    accuracy = train(dls, model, MaskedAccuracy, learning_rate=1e-2)
    print(f'\nAccuracy on fresh sequences: {accuracy:.1%}')


def main():
    set_seed(0)
    source = sys.argv[1] if len(sys.argv) > 1 else help_topics()
    language_model(source)
    copy_task()


if __name__ == '__main__':
    main()
