"The sweep's cases for sources, tokenizers and helpers"
import gzip
from collections import Counter
from functools import cache, partial
from itertools import chain

import datasets
import numpy as np
import pandas as pd
import pyarrow.json
import pyarrow.parquet as pq
import torch
from fastai.text.all import CrossEntropyLossFlat, LMTensorText, Numericalize, make_vocab
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoTokenizer, ByT5Tokenizer, DataCollatorForTokenClassification
from transformers.trainer_pt_utils import LengthGroupedSampler

import fastdata as fd

from . import plain
from .timing import BS, Case, each

BYTES, BYT5 = fd.ByteTextTokenizer(add_eos=True), ByT5Tokenizer()
NAMES = {'BERT': 'google-bert/bert-base-uncased', 'GPT-2': 'openai-community/gpt2'}
theirs, ours = cache(AutoTokenizer.from_pretrained), cache(fd.HFTokenizer)


def _joined(texts):
    "Byte ids and their lengths, by hand"
    raw = [o.encode() + b'\xfe' for o in texts]
    return np.frombuffer(b''.join(raw), np.uint8) + np.uint16(3), np.fromiter(map(len, raw), np.int64, len(raw))


def _mapped(texts):
    def ids(batch):
        return {'ids': [np.frombuffer(o.encode() + b'\xfe', np.uint8) + np.uint16(3) for o in batch['text']]}
    return datasets.Dataset.from_dict({'text': texts}).map(ids, batched=True, remove_columns='text')


def _small_files(v):
    (folder := v.folder / 'many').mkdir()
    for i, text in enumerate(v.frame.text[:5000]): (folder / f'{i}.txt').write_text(text)
    return folder


def _sources(v):
    "Both the peer and the code by hand get their texts in the quickest way that we know"
    def lines(path): return path.open().readlines()

    def contenders(make, read, unit=None):
        source = make()
        return dict(ours=partial(fd.pre_tokenize, source, BYTES, unit=unit), peer=lambda: _mapped(read(source)),
                    hand=lambda: _joined(read(source)), copy=None if unit == 'file' else v.widen)

    for name, *how in [
            ('a text file', lambda: v.path, lines),
            ('CRLF', lambda: v.saved('crlf.txt', v.raw.replace(b'\n', b'\r\n')), lines),
            ('paragraphs', lambda: v.path, lambda o: o.read_text().split('\n\n'), 'paragraph'),
            ('gzip', lambda: v.saved('a.txt.gz', gzip.compress(v.raw, 1)), lambda o: gzip.open(o, 'rt').readlines()),
            ('small files', lambda: _small_files(v), lambda o: [f.read_text() for f in sorted(o.iterdir())], 'file'),
            ('CSV', lambda: v.csv, lambda o: pd.read_csv(o, dtype=object, na_filter=False).text.tolist()),
            ('JSON Lines', lambda: v.jsonl, lambda o: pyarrow.json.read_json(o)['text'].to_pylist()),
            ('Parquet', lambda: v.parquet, lambda o: pq.read_table(o)['text'].to_pylist()),
            ('a list', lambda: v.lines, lambda o: o),
            ('a DataFrame', lambda: v.frame, lambda o: o.text.tolist()),
            ('dicts', lambda: v.frame.to_dict('records'), lambda o: [row['text'] for row in o]),
            ('`datasets`', lambda: datasets.Dataset.from_pandas(v.frame), lambda o: o[:]['text'])]:
        yield Case('`pre_tokenize`', name, '`datasets.map`', partial(contenders, *how))
    yield Case('`read_lines`', 'a file', '`readlines`',
               lambda: dict(ours=partial(fd.read_lines, v.path), peer=partial(lines, v.path)))
    yield Case('`read_conll`', 'a file', 'by hand', lambda: dict(ours=partial(fd.read_conll, v.conll), peer=lambda: [
        [*map(list, zip(*(o.split('\t') for o in part.splitlines())))] for part in v.conll.read_text().split('\n\n')]))


def _tokenizers(v):
    rows = cache(lambda: list(v.frame.text))

    def ways(tok, encode, decode, batch, texts):
        ids = [tok(o) for o in texts[:200]]
        return {'one text': dict(ours=each(tok, texts), peer=each(encode, texts)),
                'a batch': dict(ours=partial(tok.encode_batch, texts), peer=partial(batch, texts)),
                'decoding': dict(ours=each(tok.decode, ids), peer=each(decode, ids))}, ids

    def for_bytes():
        found, ids = ways(BYTES, lambda o: LMTensorText([*(b + 3 for b in o.encode()), 1]), BYT5.decode, _mapped,
                          rows())
        found['a batch'] |= dict(hand=partial(_joined, rows()), copy=v.widen)
        found['decoding'] |= dict(hand=each(lambda o: plain.text(o.tolist()), ids))
        return found

    def for_words():
        tok = fd.VocabTokenizer(split=v.split).fit(rows())
        number, stoi = Numericalize(tok.itos), dict(tok.vocab.stoi)
        found, ids = ways(tok, lambda o: number(v.splitter(o)), lambda o: ' '.join(number.decode(o)),
                          lambda texts: [[stoi[w] for w in v.splitter(o)] for o in texts], rows())
        found['decoding'] |= dict(hand=each(lambda o: ' '.join([tok.itos[i] for i in o.tolist()]), ids))
        return found

    def for_subwords(name):
        encode = partial(theirs(name), add_special_tokens=False)
        return ways(ours(name), lambda o: torch.tensor(encode(o)['input_ids']), theirs(name).decode, encode,
                    rows()[:len(rows()) // 5])[0]

    for name, peers, make in [('Bytes', ('by hand', '`datasets.map`', '`ByT5Tokenizer`'), for_bytes),
                              ('Words', ('`Numericalize`', 'by hand', '`Numericalize`'), for_words),
                              *((o, ['transformers'] * 3, partial(for_subwords, NAMES[o])) for o in NAMES)]:
        for way, peer in zip(['one text', 'a batch', 'decoding'], peers):
            yield Case(name, way, peer, lambda make=make, way=way: make()[way])
    yield Case('Words', '`fit`', '`Numericalize`', lambda: dict(
        ours=partial(fd.VocabTokenizer(split=v.split).fit, rows()),
        peer=lambda: Numericalize(make_vocab(Counter(chain.from_iterable(map(v.splitter, rows()))), 1, 10**9))))


def _helpers(v):
    def padded(rows): return {k: pad_sequence([torch.as_tensor(o[k]) for o in rows], True) for k in rows[0]}

    def collating(kind):
        rows = [dict(input_ids=kind([*range(len(o))]), labels=kind([1] * len(o))) for o in v.sentences[:BS]]
        return dict(ours=partial(fd.PadCollate(), rows), hand=partial(padded, rows),
                    peer=partial(DataCollatorForTokenClassification(theirs(NAMES['BERT'])), rows))

    def sampling():
        lens = list(map(len, v.sentences))
        return dict(ours=lambda: list(fd.BucketSampler(lens, BS, shuffle=True)),
                    peer=lambda: list(LengthGroupedSampler(BS, lengths=lens)))

    def losses():
        logits, y = torch.randn(4, v.sl, 259, requires_grad=True), torch.randint(259, (4, v.sl))
        return {name: lambda f=f: f(logits, y).backward()
                for name, f in dict(ours=fd.ScoredLoss(), peer=CrossEntropyLossFlat()).items()}

    for name, kind in ('lists', list), ('tensors', torch.tensor):
        yield Case('`PadCollate`', name, 'transformers', partial(collating, kind))
    yield Case('`BucketSampler`', 'an epoch', 'transformers', sampling)
    yield Case('`ScoredLoss`', 'with gradients', '`CrossEntropyLossFlat`', losses)


def cases(variant):
    for group in _sources, _tokenizers, _helpers: yield from group(variant.part)
