"""Pretrained tokenizers, from a file to a store with all checks on, beside tokenizers 0.23 and 1.0.

Engines remember words, so every round has a newly loaded one. Loading is timed for no contender.
TOKENIZERS_1 names the Python of an environment with tokenizers 1.0, NumPy and PyArrow.
"""
import os
import re
import subprocess
import sysconfig
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from tokenizers import Tokenizer

from fastdata import HFTokenizer, pre_tokenize
from fastdata.tokenizers.proving import checked_engine_of
from tests.tokenizer_zoo import STAND_INS, definition

from .inputs import megabytes
from .timing import medians, once, row


class Family(NamedTuple):
    kind: str
    members: list[str]  # The first is also timed on Chinese and on source code
    against_old: float  # The least ratio that we aim for
    against_new: float | None


FAMILIES = [
    Family('WordPiece', ['bert'], 10, 1.5),
    Family('Unigram', ['t5', 'xlm-roberta', 'albert'], 6, 1.5),
    Family(
        'Byte-level BPE', ['qwen', 'gpt2', 'modernbert', 'smollm2', 'llama3', 'starcoder'], 15, 0.8
    ),
    Family('SentencePiece BPE', ['llama2', 'mistral', 'gemma'], 5, None),
]
PARAGRAPHS_PER_DOCUMENT = 20
STAND_IN_SIZE = 32_000
STAND_IN_TRAINING_MB = 4
OLD_PEER_MB = 3  # tokenizers 0.23 is timed on a sample, since it is so slow
SOURCE_CODE_MB = 12
ROUNDS = 3

# The same job on tokenizers 1.0: read the file, encode it, and write the ids and their lengths
NEW_PEER = """
import sys, time, numpy as np, pyarrow.parquet as pq, tokenizers
definition, source, out = sys.argv[1:]
compiled = tokenizers.Tokenizer.from_file(definition).compile()
dtype = np.uint16 if compiled.get_vocab_size() <= 2**16 else np.int32
pq.read_table(source).column('text')[:1].to_pylist()
start = time.perf_counter()
texts = pq.read_table(source).column('text').to_pylist()
rows = compiled.encode_batch(texts, add_special_tokens=False)
arrays = [np.from_dlpack(row.ids_dlpack) for row in rows]
np.concatenate(arrays, dtype=dtype, casting='unsafe').tofile(out + '.bin')
np.array(list(map(len, rows))).tofile(out + '.idx')
print(time.perf_counter() - start)
"""


class Documents:
    "Texts in memory and in a Parquet file"
    def __init__(self, name, texts, folder):
        self.name = name
        self.texts = texts
        self.mb = megabytes(texts)
        self.path = folder / f'{name}.parquet'
        pq.write_table(pa.table({'text': texts}), self.path, compression=None, use_dictionary=False)

    def sample(self, mb): return self.texts[::max(round(self.mb / mb), 1)]


def grouped(paragraphs):
    starts = range(0, len(paragraphs), PARAGRAPHS_PER_DOCUMENT)
    return ['\n\n'.join(paragraphs[start:start + PARAGRAPHS_PER_DOCUMENT]) for start in starts]


def chinese(documents):
    "Those of `documents` in which a fifth of the characters are Chinese"
    return [text for text in documents if len(re.findall('[一-龥]', text)) > len(text) / 5]


def source_code():
    "Files of Python's standard library"
    texts = []
    size = 0
    for path in sorted(Path(sysconfig.get_path('stdlib')).rglob('*.py')):
        if size > SOURCE_CODE_MB * 1e6: break
        if 'site-packages' in path.parts: continue
        texts.append(path.read_text('utf-8', 'ignore'))
        size += len(texts[-1])
    return texts


def saved_definition(member, prose, folder):
    "The path of its `tokenizer.json`. A stand-in is trained to a real tokenizer's size."
    path = folder / f'{member}.json'
    if member in STAND_INS:
        training = '\n\n'.join(prose.sample(STAND_IN_TRAINING_MB))
        STAND_INS[member](training, STAND_IN_SIZE).save(str(path))
    else: path.write_text(definition(member), 'utf-8')
    return path


def race_on(documents, member, path, family, with_targets):
    tok = HFTokenizer(path)
    out = path.with_name('tokens')
    sample = documents.sample(OLD_PEER_MB)

    def ours():
        for old in out.parent.glob('tokens.*'): old.unlink()
        checked_engine_of.cache_clear()
        if tok.fast_engine is not None: tok.fast_engine.ready()
        return once(lambda: pre_tokenize(documents.path, tok, out), documents.mb)()

    def old_peer():
        theirs = Tokenizer.from_file(str(path))
        return once(
            lambda: theirs.encode_batch_fast(sample, add_special_tokens=False), megabytes(sample)
        )()

    def new_peer():
        command = [
            os.environ['TOKENIZERS_1'],
            '-c',
            NEW_PEER,
            path,
            documents.path,
            out.with_name('peer'),
        ]
        return documents.mb / float(subprocess.check_output(command))

    contenders = dict(ours=ours, old=old_peer)
    if os.environ.get('TOKENIZERS_1'): contenders['new'] = new_peer
    rates = medians(contenders, ROUNDS)
    engine = tok.fast_engine
    referred = engine.n_referred / engine.n_texts if engine is not None and engine.n_texts else 1
    name = f'{member} (stand-in)' if member in STAND_INS else member
    job = f'{family.kind}, {name}: {documents.name}, {referred:.1%} of texts to the reference'
    row(job, rates['ours'], "tokenizers 0.23's bare `encode_batch_fast`", rates['old'], 'MB/s',
        family.against_old if with_targets else None)
    if 'new' in rates:
        row(job, rates['ours'], 'tokenizers 1.0, file to files', rates['new'], 'MB/s',
            family.against_new if with_targets else None)


def tokenizing(text):
    folder = text.tmp / 'tokenizing'
    folder.mkdir()
    prose = Documents('the text', grouped(text.raw.decode().split('\n\n')), folder)
    others = {'its Chinese': chinese(prose.texts), 'source code': source_code()}
    other_documents = [Documents(name, texts, folder) for name, texts in others.items() if texts]
    for family in FAMILIES:
        for member in family.members:
            path = saved_definition(member, prose, folder)
            race_on(prose, member, path, family, with_targets=True)
            if member != family.members[0]: continue
            for documents in other_documents:
                race_on(documents, member, path, family, with_targets=False)
