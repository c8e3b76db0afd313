"fastdata beside its peers, as a Markdown table: python -m benchmarks TEXT [JOB ...]"
import logging
import warnings
from argparse import ArgumentParser
from tempfile import TemporaryDirectory

import datasets

from . import causal, denoising, preparing, ragged, scale, stock, stores, tokenizing
from .inputs import Text

JOBS = {o.__name__: o for o in (
    preparing.prepare, preparing.start, causal.lm, causal.twin, preparing.store, preparing.subwords, scale.memory,
    ragged.buckets, ragged.pairs, ragged.tagging, denoising.masked, causal.pack, scale.huge, scale.training,
    scale.cluster, stock.stock, stores.stores, tokenizing.tokenizing)}

if __name__ == '__main__':
    parser = ArgumentParser(description=__doc__)
    parser.add_argument('text', help='a UTF-8 text of 5 MB or more, with blank lines between paragraphs')
    parser.add_argument('jobs', nargs='*', metavar='JOB', help=f"any of: {' '.join(JOBS)} (default: all)")
    parser.add_argument('--pairs', metavar='STEM', help='parallel files STEM.en and STEM.de, which may be gzipped')
    args = parser.parse_intermixed_args()
    for job in args.jobs:
        if job not in JOBS: parser.error(f'no such job: {job}')
    warnings.simplefilter('ignore')
    logging.disable(logging.WARNING)
    datasets.disable_progress_bars()
    print('| Job | fastdata | Beside | Its figure | Ratio | Target |\n|---|--:|---|--:|--:|--:|')
    with TemporaryDirectory() as tmp:
        text = Text(args.text, tmp, args.pairs)
        for job in args.jobs or JOBS: JOBS[job](text)
