"fastdata beside its peers, as Markdown tables: python -m benchmarks TEXT [JOB ...]"
import logging
import sys
import traceback
import warnings
from argparse import ArgumentParser
from tempfile import TemporaryDirectory
from time import perf_counter

import datasets

from . import (
    blocks,
    causal,
    chat,
    denoising,
    parts,
    preparing,
    ragged,
    scale,
    seeing,
    stock,
    supervised,
    tokenizing,
)
from .inputs import Text

SECTIONS = {
    'Pretrained tokenizers': [tokenizing.tokenizing],
    'From text to the first batch': [chat.chats, supervised.text_pairs, ragged.pairs, ragged.tagging,
                                     preparing.prepare, preparing.store, preparing.subwords,
                                     preparing.growing, scale.cluster, seeing.overlap],
    'Start-up and memory at scale': [blocks.documents, blocks.footprints, scale.huge, scale.memory,
                                     supervised.labeled_memory, supervised.translation_memory,
                                     parts.parts, parts.cold, parts.remote],
    'Training': [chat.chat_training, scale.training],
    'Batches': [causal.lm, causal.twin, causal.pack, ragged.buckets, denoising.masked, stock.stock],
}
NAMES = [job.__name__ for jobs in SECTIONS.values() for job in jobs]


def run(job, text):
    "Run `job`, and say whether it worked. One that fails does not cost the others their run."
    start = perf_counter()
    try: job(text)
    except Exception:
        traceback.print_exc()
        return False
    print(f'{job.__name__} took {perf_counter() - start:.0f} s', file=sys.stderr)
    return True


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument('text', help='a UTF-8 text of 5 MB or more, with blank lines between paragraphs')
    parser.add_argument('jobs', nargs='*', metavar='JOB', help=f"any of: {' '.join(NAMES)} (default: all)")
    parser.add_argument('--pairs', metavar='STEM', help='parallel files STEM.en and STEM.de, which may be gzipped')
    args = parser.parse_intermixed_args()
    for name in args.jobs:
        if name not in NAMES: parser.error(f'no such job: {name}')
    warnings.simplefilter('ignore')
    logging.disable(logging.WARNING)
    datasets.disable_progress_bars()
    failed = []
    with TemporaryDirectory() as tmp:
        text = Text(args.text, tmp, args.pairs)
        for title, jobs in SECTIONS.items():
            chosen = [job for job in jobs if job.__name__ in (args.jobs or NAMES)]
            if not chosen: continue
            print(f'\n## {title}\n')
            print('| Job | fastdata | Beside | Its figure | Ratio | Target |\n|---|--:|---|--:|--:|--:|')
            failed += [job.__name__ for job in chosen if not run(job, text)]
    if failed: sys.exit(f"These jobs failed: {' '.join(failed)}")


if __name__ == '__main__': main()
