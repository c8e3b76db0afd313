"Stores on disk: Megatron's reader and writer, crashes, damage and reuse"
import errno
import json
import os
import pickle
import resource
import signal
import struct
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from types import ModuleType

import numpy as np
import pytest
import torch
from helpers import listed, python, rows_of

from fastdata import (
    BatchDL,
    ByteTextTokenizer,
    Corpus,
    LMDataset,
    VocabTokenizer,
    lm_dls,
    mlm_dls,
    pre_tokenize,
)
from fastdata.corpus.megatron import Piece
from fastdata.prepare import keys

OLD, NEW = (
    [[1, 2, 3], [4]],
    [[5], [6, 7, 8]],
)  # the same sizes, so that a mixture could pass for a store
TOK = ByteTextTokenizer()


def in_a_child(job):
    "The exit status of `job`, run in a forked process"
    if not (pid := os.fork()):
        try: os._exit(job() or 0)
        finally: os._exit(99)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


@pytest.mark.parametrize('dtype', ['uint8', 'int8', 'uint16', 'int16', 'int32', 'int64'])
def test_megatron_and_we_write_the_same_bytes_and_read_each_other(tmp_path, dtype):
    from megatron.core.datasets.indexed_dataset import IndexedDataset, IndexedDatasetBuilder
    top = int(np.iinfo(dtype).max)
    docs = [[[1, 2, top], [3]], [], [[4, 5]]]
    builder = IndexedDatasetBuilder(f'{tmp_path}/theirs.bin', dtype=np.dtype(dtype).type)
    for doc in docs: builder.add_document(torch.tensor(sum(doc, [])), [len(o) for o in doc])
    builder.finalize(f'{tmp_path}/theirs.idx')
    opened = Corpus.open(tmp_path / 'theirs')
    assert rows_of(opened) == sum(docs, [])
    assert opened.docs.tolist() == [0, 2, 2, 3]
    assert opened.tok is None
    Corpus.from_seqs(sum(docs, []), docs=[0, 2, 2, 3], dtype=dtype).save(tmp_path / 'ours')
    assert all(
        (tmp_path / f'ours.{o}').read_bytes() == (tmp_path / f'theirs.{o}').read_bytes()
        for o in ('bin', 'idx')
    )
    theirs = IndexedDataset(f'{tmp_path}/ours')
    assert rows_of(theirs[0:3]) == sum(docs, [])
    with pytest.raises(FileExistsError, match='overwrite=True'): opened.save(tmp_path / 'theirs')


def test_a_store_of_format_version_1_opens(tmp_path):
    (tmp_path / 'a.bin').write_bytes(struct.pack('<3H', 107, 108, 1))
    (tmp_path / 'a.idx').write_bytes(struct.pack('<9sQBQQi3q', b'MMIDIDX', 1, 8, 1, 2, 3, 0, 0, 1))
    tok = dict(
        kind='ByteTextTokenizer',
        add_bos=False,
        add_eos=True,
        is_lm=True,
        extra_ids=0,
        specials=['<mask>'],
    )
    (tmp_path / 'a.json').write_text(
        json.dumps(
            dict(
                format='fastdata-store', version=1, seal='107b55c31f865c15', key=None, tokenizer=tok
            )
        )
    )
    corpus = Corpus.open(tmp_path / 'a')
    assert (corpus.tok.decode(corpus[0], specials=True), corpus.tok.mask_token_id) == (
        'hi</s>',
        259,
    )


def test_a_kill_at_any_step_leaves_the_old_store_or_the_new(tmp_path):
    outcomes = []
    for step in count():
        prefix = tmp_path / str(step)
        Corpus.from_seqs(OLD).save(prefix)

        def killed(prefix=prefix, step=step):
            calls = count()
            for name in 'rename', 'replace', 'unlink', 'rmdir', 'mkdir', 'fsync':
                def call(*args, real=getattr(os, name), **options):  # noqa: B008
                    if next(calls) == step: os.kill(os.getpid(), signal.SIGKILL)
                    return real(*args, **options)
                setattr(os, name, call)
            Corpus.from_seqs(NEW).save(prefix)

        status = in_a_child(killed)
        outcomes.append([OLD, NEW].index(rows_of(Corpus.open(prefix))))
        assert rows_of(Corpus.from_seqs([[9]]).save(prefix)) == [[9]]
        if status == 0: break
        assert status == -signal.SIGKILL
    assert outcomes == sorted(outcomes)
    assert outcomes.count(0) > 2
    assert outcomes.count(1) > 3


@pytest.mark.parametrize('room', [0, 1000, 30_000])
def test_running_out_of_room_leaves_the_old_store_and_no_litter(tmp_path, room):
    Corpus.from_seqs(OLD).save(tmp_path / 'a')

    def fills():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        try: Corpus.from_seqs([[1]] * 5000).save(tmp_path / 'a')
        except OSError as e: return e.errno

    assert in_a_child(fills) == errno.EFBIG
    assert rows_of(Corpus.open(tmp_path / 'a')) == OLD
    assert not list(tmp_path.glob('*draft'))


def test_two_writers_and_a_reader_only_ever_meet_whole_stores(tmp_path):
    Corpus.from_seqs(OLD).save(tmp_path / 'a')
    code = 'import sys, fastdata\nfor _ in range(150): fastdata.Corpus.from_seqs(eval(sys.argv[2])).save(sys.argv[1])'
    with ThreadPoolExecutor() as pool:
        writers, seen = [pool.submit(python, code, tmp_path / 'a', o) for o in (OLD, NEW)], set()
        while not all(o.done() for o in writers):
            seen.add(str(rows_of(Corpus.open(tmp_path / 'a'))))
        for writer in writers: writer.result()
    assert seen == {str(OLD), str(NEW)}


@pytest.mark.parametrize(
    'ext, change, message',
    [
        ('bin', lambda o: o[:-1], 'truncated'),
        ('bin', lambda o: o + b'\0', 'truncated'),
        ('bin', lambda o: o[::-1], 'do not belong'),
        ('idx', lambda o: o[:-3], 'truncated'),
        ('idx', lambda o: b'', 'not a Megatron'),
        ('idx', lambda o: b'TNTIDX\0\0' + o, 'lazy format'),
        ('idx', lambda o: o[:17] + b'\7' + o[18:], 'not an integer'),
        ('json', lambda o: o[:-5], 'damaged'),
        ('json', lambda o: o.replace(b'"version": 1', b'"version": 2'), 'version 2'),
        (
            'json',
            lambda o: o.replace(b'"tokenizer": null', b'"tokenizer": {"kind": "Corpus"}'),
            'cannot be restored',
        ),
    ],
)
def test_a_damaged_or_foreign_file_is_refused(tmp_path, ext, change, message):
    Corpus.from_seqs(OLD).save(tmp_path / 'a')
    (tmp_path / f'a.{ext}').write_bytes(change((tmp_path / f'a.{ext}').read_bytes()))
    with pytest.raises(ValueError, match=message): Corpus.open(tmp_path / 'a')


def test_a_sequence_past_the_limit_is_refused(tmp_path):
    with pytest.raises(ValueError, match='passes the limit'):
        Corpus.from_pieces(
            [Piece(np.zeros(1, np.uint8), np.array([2**31]))],
            np.dtype('uint8'),
            None,
            tmp_path / 'a',
        )


def test_a_store_pickles_as_its_path_and_reaches_spawned_workers(tmp_path):
    stored = pre_tokenize(['some text ' * 50] * 400, TOK, tmp_path / 'a')
    dataset = LMDataset(stored.split(0.01)[1], 32)
    assert len(dataset[0][0]) == 32
    sent = pickle.dumps(dataset.corpus)
    assert len(sent) < 1000 < stored.n_tokens
    assert listed(BatchDL(dataset, num_workers=1, multiprocessing_context='spawn')) == listed(
        BatchDL(dataset)
    )
    pre_tokenize(['other'], TOK, tmp_path / 'a')
    with pytest.raises(ValueError, match='has been replaced'): pickle.loads(sent)


@pytest.mark.parametrize('copies', [1, 6_000_000])
def test_any_change_to_a_file_or_an_option_rebuilds_its_store(tmp_path, copies):
    file = tmp_path / 'a.txt'

    def first(tok=TOK, **options):
        corpus = pre_tokenize(file, tok, tmp_path / 'a', **options)
        return corpus.tok.decode(corpus.tokens[:4], specials=True), corpus.n_docs

    file.write_text('abc\n' + 'pad' * copies)
    assert first() == ('abc\n', 2)
    stamp = file.stat()
    file.write_text('xyz\n' + 'pad' * copies)
    os.utime(file, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert first() == ('xyz\n', 2)
    assert first(ByteTextTokenizer(add_bos=True)) == ('<s>xyz', 2)
    assert first(ByteTextTokenizer(add_bos=True), unit='file') == ('<s>xyz', 1)


def test_a_new_process_reuses_the_store(tmp_path):
    code = '''
import sys, fastdata as fd
toks = fd.ByteTextTokenizer(), fd.VocabTokenizer(), fd.HFTokenizer(sys.argv[1])
if sys.argv[3:]: toks[2].encode_batch(['used beforehand'])
for i, tok in enumerate(toks): fd.pre_tokenize(['a-b', 'c', 'd'], tok, f'{sys.argv[2]}/{i}').tok.encode_batch(['a'])
'''
    from tokenizers import Tokenizer

    Tokenizer.from_pretrained('openai-community/gpt2').save(
        str(definition := tmp_path / 'tokenizer.json')
    )
    runs = []
    for extra in [], ['again']:
        python(code, definition, tmp_path, *extra)
        runs.append([o.stat().st_mtime_ns for o in sorted(tmp_path.glob('*.bin'))])
    assert len(runs[0]) == 3
    assert runs[0] == runs[1]


def test_a_job_that_calls_a_function_of_the_users_always_rebuilds(tmp_path):
    own = ModuleType('own')

    def split(text): return own.split(text)

    for own.split, n in (str.split, 2), (list, 3):
        assert len(pre_tokenize(['a b'], TOK, tmp_path / 'a', sentences=split)) == n
        assert pre_tokenize(['a b'], VocabTokenizer(split=split), tmp_path / 'b').n_tokens == n


def test_a_store_made_by_older_rules_is_not_reused(tmp_path, monkeypatch):
    def key():
        pre_tokenize(['a b'], TOK, tmp_path / 'a')
        return json.loads((tmp_path / 'a.json').read_text())['key']

    found = [key()]
    monkeypatch.setattr(keys, 'READING_RULES', -1)
    found.append(key())
    monkeypatch.setattr(ByteTextTokenizer, 'rule_version', -1)
    found.append(key())
    assert len(set(found)) == 3


def test_a_generator_is_never_taken_for_an_earlier_one(tmp_path):
    for text in 'ab', 'cd':
        corpus = pre_tokenize(iter([text]), VocabTokenizer(split='chars'), tmp_path / 'a')
        assert Corpus.open(tmp_path / 'a').tok.decode(corpus[0]) == text


def test_the_source_is_never_overwritten(tmp_path):
    (tmp_path / 'a.json').write_text('{"text": "mine"}')
    (tmp_path / 'b.json').write_text('{"text": "more"}')
    for source in tmp_path / 'a.json', tmp_path, f'{tmp_path}/*.json':
        with pytest.raises(FileExistsError, match='the source'):
            pre_tokenize(source, TOK, tmp_path / 'a', overwrite=True)
    for _ in range(2):
        assert (
            len(pre_tokenize(tmp_path, TOK, tmp_path / 'c')) == 2
        )  # a store is not read as a source
    assert (tmp_path / 'a.json').read_text() == '{"text": "mine"}'


def test_loaders_tokenize_a_large_file_once_and_the_cache_is_optional(
    tmp_path, monkeypatch, pretrained
):
    (tmp_path / 'a.txt').write_text('Some words here.\n' * 70_000)
    monkeypatch.setenv('FASTDATA_CACHE', str(cache := tmp_path / 'cache'))

    def batch():
        return lm_dls(
            tmp_path / 'a.txt', 8, tok=pretrained('openai-community/gpt2'), seed=0
        ).one_batch()[0]

    first = batch()
    [entry] = cache.glob('*.bin')
    written = entry.stat().st_mtime_ns
    assert torch.equal(batch(), first)
    assert [o.stat().st_mtime_ns for o in cache.glob('*.bin')] == [written]
    monkeypatch.setenv('FASTDATA_CACHE', str(tmp_path / 'a.txt' / 'not a folder'))
    assert torch.equal(batch(), first)


def test_a_store_of_plain_bytes_can_be_masked(tmp_path):
    pre_tokenize(['some text'] * 50, ByteTextTokenizer(add_eos=True), tmp_path / 'a')
    dls = mlm_dls(tmp_path / 'a', 32, tok=ByteTextTokenizer(specials=['<mask>']), seed=0)
    assert (dls.one_batch()[0] == 259).any()
    assert dls.vocab_size == 260
