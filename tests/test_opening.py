"Masks, columns, many stores as one, and bare files, against plain lists"
import json
import os
import pickle
import random
import struct
import sys
import tracemalloc
from itertools import accumulate

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import TOK, listed, python, rows_of, sentences
from hypothesis import given
from hypothesis import strategies as st

import fastdata as fd
from fastdata import Corpus
from fastdata.corpus.manifest import finished_part, write_manifest, write_part
from fastdata.corpus.megatron import Piece


def numbered(shapes, first=0):
    "Documents with these lengths of sequences. Token t is of document t // 100, and scored if odd."
    docs = []
    for number, lens in enumerate(shapes, first):
        ids = iter(range(100 * number, 100 * number + 100))
        docs.append([[next(ids) for _ in range(n)] for n in lens])
    rows = sum(docs, [])
    tokens = np.array(sum(rows, []), np.uint16)
    meta = pd.DataFrame(dict(id=[f'doc {first + i}' for i in range(len(docs))]))
    return Corpus(tokens, [0, *accumulate(map(len, rows))], [0, *accumulate(map(len, docs))],
                  scored=tokens % 2, meta=meta, about=dict(kind='chat'))


def as_folder(corpora, folder, tok=None):
    parts = [write_part(folder, f'part-{i:04}', corpus.pieces(), corpus.dtype, 'key')
             for i, corpus in enumerate(corpora)]
    write_manifest(folder, parts, tok and tok.describe(), corpora[0].about)
    return Corpus.open(folder)


def a_part_of(corpus, data):
    n = corpus.n_docs
    start, stop = sorted(data.draw(st.integers(0, corpus.n_tokens)) for _ in range(2))
    ways = [lambda: corpus.select(data.draw(st.lists(st.integers(0, n - 1), min_size=1, max_size=6))),
            lambda: corpus[data.draw(st.slices(len(corpus)))],
            lambda: corpus.cut(start, stop),
            lambda: pickle.loads(pickle.dumps(corpus))]
    if n > 1: ways.append(lambda: corpus.split(1, data.draw(st.none() | st.integers(0, 3)))[0])
    return data.draw(st.sampled_from(ways))()


shapes = st.lists(st.lists(st.integers(1, 5), min_size=1, max_size=3), min_size=1, max_size=4)


@given(st.lists(shapes, min_size=1, max_size=3), st.sampled_from(['memory', 'store', 'list', 'folder', 'url']),
       st.data())
def test_any_view_keeps_its_mask_columns_and_original_numbers(tmp_path_factory, groups, kept_in, data):
    tmp = tmp_path_factory.mktemp('views')
    firsts = [0, *accumulate(map(len, groups))]
    parts = [numbered(group, first) for group, first in zip(groups, firsts)]
    whole = numbered(sum(groups, []))
    if kept_in == 'list':
        for i, part in enumerate(parts): part.save(tmp / str(i))
        corpus = Corpus.open([tmp / str(i) for i in range(len(parts))])
    elif kept_in == 'folder': corpus = as_folder(parts, tmp)
    elif kept_in == 'url': corpus = as_folder(parts, f'memory://{tmp.name}')
    else: corpus = Corpus.concat(parts, tmp / 'a' if kept_in == 'store' else None)
    assert (rows_of(corpus), corpus.docs.tolist()) == (rows_of(whole), whole.docs.tolist())
    assert corpus.digest == whole.digest

    for _ in range(3):
        corpus = a_part_of(corpus, data)
        if not corpus.n_tokens: return
        tokens = corpus.tokens
        docs = np.arange(corpus.n_docs)
        starts, lengths = corpus.document_spans(docs)
        numbers = (tokens[starts] // 100).tolist()
        assert corpus.scored.tolist() == (tokens % 2 == 1).tolist()
        assert corpus.original_numbers(docs).tolist() == corpus.trace(docs).document.tolist() == numbers
        assert corpus.meta.id.tolist() == [f'doc {number}' for number in numbers]
        assert corpus.documents_holding(np.arange(len(tokens))).tolist() == np.repeat(docs, lengths).tolist()
        assert corpus.about == dict(kind='chat')
    copy = Corpus.concat([corpus])
    assert (copy.digest, copy.meta.id.tolist()) == (corpus.digest, corpus.meta.id.tolist())


def test_the_digest_tells_masks_apart():
    masks = None, [1, 1, 1], [0, 1, 1]
    assert len({Corpus([1, 2, 3], [0, 3], scored=mask).digest for mask in masks}) == 3


def test_a_trace_names_the_store_of_each_document(tmp_path):
    corpus = as_folder([numbered([[1], [2]]), numbered([[3]], 2)], tmp_path)
    assert corpus.select([2, 0]).trace([0, 1]).to_dict('list') == dict(
        document=[2, 0], part=[f'{tmp_path}/part-0001', f'{tmp_path}/part-0000'], id=['doc 2', 'doc 0'])


def test_a_few_rows_of_a_long_table_are_right(tmp_path):
    n = 40_000
    corpus = Corpus(np.zeros(n, np.uint8), np.arange(n + 1), meta=pa.table(dict(twice=2 * np.arange(n))))
    picks = [39_999, 3, 20_000, 3, 8192]
    assert corpus.save(tmp_path / 'a').trace(picks).twice.tolist() == [2 * i for i in picks]


def test_joining_plain_text_to_masked_text_scores_all_of_it():
    both = Corpus.concat([Corpus.from_seqs([[2, 4]]), numbered([[2]])])
    assert both.scored.tolist() == [True, True, False, True]
    assert both.meta.id.isna().tolist() == [True, False]
    assert both.about == {}


def test_a_store_that_lost_its_mask_or_gained_none_is_not_read_as_if_it_had(tmp_path):
    numbered([[2]]).save(tmp_path / 'a')
    Corpus.from_seqs([[1]]).save(tmp_path / 'b')
    with pytest.raises(ValueError, match='b has none'): Corpus.open(tmp_path)
    (tmp_path / 'a.json').rename(tmp_path / 'aside')
    with pytest.raises(ValueError, match='has a mask but no'): Corpus.open(tmp_path / 'a')
    (tmp_path / 'aside').rename(tmp_path / 'a.json')
    (tmp_path / 'a.scored').unlink()
    with pytest.raises(ValueError, match='a.scored is missing'): Corpus.open(tmp_path / 'a')
    numbered([[2]]).save(tmp_path / 'b')
    Corpus.from_seqs([[1]]).save(tmp_path / 'b')
    assert sorted(path.name for path in tmp_path.glob('b.*')) == ['b.bin', 'b.idx', 'b.json']


@pytest.mark.parametrize(('wrong', 'message'), [
    (dict(scored=np.ones(2)), 'mask has 2 entries'), (dict(meta=pa.table(dict(a=[1, 2]))), 'have 2 rows'),
    ({}, 'others have not')])
def test_pieces_that_do_not_line_up_are_refused(tmp_path, wrong, message):
    plain = Piece(np.arange(3), np.array([3]))
    pieces = [plain._replace(**wrong), plain._replace(scored=np.ones(3))]
    for out in None, tmp_path / 'a':
        with pytest.raises(ValueError, match=message): Corpus.from_pieces(pieces, np.dtype('u1'), None, out)


@pytest.fixture
def stores(tmp_path):
    "Three stores, one of them as Megatron would leave it, and the same texts in one corpus"
    texts = sentences(60)
    for i, name in enumerate(['a', 'b', 'more/c']):
        TOK.encode_batch(texts[20 * i:20 * i + 20]).save(tmp_path / name)
    (tmp_path / 'b.json').unlink()
    (tmp_path / 'README.md').write_text('Some tokens')
    return TOK.encode_batch(texts)


def test_a_folder_a_glob_and_a_list_open_alike(tmp_path, stores):
    for where in (tmp_path, f'{tmp_path}/', f'{tmp_path}/*', f'{tmp_path}/**/*.idx', f'file://{tmp_path}',
                  [tmp_path / 'a.bin', f'{tmp_path}/[b]', tmp_path / 'more']):
        corpus = Corpus.open(where)
        assert rows_of(corpus) == rows_of(stores), where
        assert corpus.tok.describe() == TOK.describe()


@pytest.mark.parametrize('task', [
    lambda corpus: fd.LMDataset(corpus, 24), lambda corpus: fd.DocumentDataset(corpus, 24),
    lambda corpus: fd.PackedDataset(corpus, 24), lambda corpus: fd.MaskedLMDataset(corpus, 24),
    lambda corpus: fd.LMDataset(corpus.split(0.3, seed=1)[0], 24)])
def test_opening_give_the_batches_of_the_whole(tmp_path, stores, task):
    ours, whole = (fd.Loader(task(corpus), 4, shuffle=True, seed=0) for corpus in (Corpus.open(tmp_path), stores))
    assert listed(ours) == listed(whole)
    assert ours.state_dict() == whole.state_dict()


def test_the_one_call_loaders_take_a_folder_a_glob_and_a_list(tmp_path, stores):
    expected = listed(fd.lm_dls(stores, 24, bs=4, seed=0).train)
    for where in tmp_path, f'{tmp_path}/**/*.idx', [tmp_path / name for name in ('a', 'b', 'more/c')]:
        dls = fd.lm_dls(where, 24, bs=4, seed=0)
        assert listed(dls.train) == expected
        assert dls.train.dataset.corpus.trace([0]).part.item() == f'{tmp_path}/a'


def test_a_pickle_holds_the_paths_that_were_found_and_not_the_glob(tmp_path, stores):
    sent = pickle.dumps(Corpus.open(f'{tmp_path}/*')[5:])
    TOK.encode_batch(['late']).save(tmp_path / 'aa')
    assert len(sent) < 1000
    assert rows_of(pickle.loads(sent)) == rows_of(stores)[5:]


def test_stores_of_different_widths_join_and_of_different_tokenizers_do_not(tmp_path):
    Corpus.from_seqs([[1, 2]]).save(tmp_path / 'a')
    Corpus.from_seqs([[70_000], []]).save(tmp_path / 'b')
    corpus = Corpus.open(tmp_path)
    assert (rows_of(corpus), corpus.tokens.tolist()) == ([[1, 2], [70_000], []], [1, 2, 70_000])
    for name, extra_ids in ('a', 0), ('b', 1):
        fd.ByteTextTokenizer(extra_ids=extra_ids).encode_batch(['x']).save(tmp_path / name)
    with pytest.raises(ValueError, match='different tokenizers'): Corpus.open(tmp_path)


def test_one_tokenizer_is_built_for_many_stores(tmp_path, monkeypatch):
    for i in range(5): TOK.encode_batch(['x']).save(tmp_path / str(i))
    built = []
    monkeypatch.setattr(fd.ByteTextTokenizer, 'from_description', lambda _: built.append(TOK) or TOK)
    assert Corpus.open(tmp_path).tok is TOK
    assert len(built) == 1


def test_nothing_in_a_folder_is_left_out_or_mixed_in_silently(tmp_path, stores):
    (tmp_path / 'b.idx').unlink()
    with pytest.raises(FileNotFoundError, match='b.bin lies among stores'): Corpus.open(tmp_path)
    for name in 'train', 'heldOut': stores.save(tmp_path / 'splits' / name)
    with pytest.raises(ValueError, match='holds splits'): Corpus.open(tmp_path / 'splits')
    assert len(Corpus.open(f'{tmp_path}/splits/*train*')) == len(stores)
    assert len(Corpus.open(f'{tmp_path}/splits/*', splits=False)) == 2 * len(stores)
    with pytest.raises(FileNotFoundError, match='nothing matches'): Corpus.open(f'{tmp_path}/x*')


def test_only_a_manifest_makes_parts_a_corpus(tmp_path):
    def part(name): return write_part(tmp_path, name, TOK.encode_batch([name]).pieces(), TOK.dtype, 'key')
    first = part('first')
    with pytest.raises(ValueError, match='has not finished'): Corpus.open(tmp_path)
    write_manifest(tmp_path, [first], TOK.describe())
    sent = pickle.dumps(Corpus.open(tmp_path))
    second = part('second')
    assert [TOK.decode(row) for row in Corpus.open(tmp_path)] == ['first']
    write_manifest(tmp_path, [second, first], TOK.describe())
    assert [TOK.decode(row) for row in Corpus.open(tmp_path)] == ['second', 'first']
    assert Corpus.open(tmp_path / 'first').tok.describe() == TOK.describe()
    with pytest.raises(ValueError, match='has been replaced'): pickle.loads(sent)
    (tmp_path / 'first.bin').write_bytes(bytes(10))
    assert finished_part(tmp_path, 'first', 'key') is None
    with pytest.raises(ValueError, match='not the part that the manifest describes'): Corpus.open(tmp_path)


def test_a_part_with_no_rows_may_lie_among_masked_ones(tmp_path):
    corpus = as_folder([numbered([[2]]), Corpus.from_seqs([]), numbered([[1]], 1)], tmp_path)
    assert (corpus.scored.tolist(), corpus.meta.id.tolist()) == ([False, True, False], ['doc 0', 'doc 1'])


def test_the_manifest_of_another_program_is_left_alone(tmp_path, stores):
    (tmp_path / 'manifest.json').write_text('{"files": []}')
    assert len(Corpus.open(tmp_path)) == len(stores)
    with pytest.raises(FileExistsError, match='not written by fastdata'): as_folder([stores], tmp_path)


def test_a_thousand_parts_need_no_handles(tmp_path):
    part = write_part(tmp_path, 'p', Corpus.from_seqs([range(40)]).pieces(), np.dtype('u1'))
    for i in range(1000):
        for suffix in '.bin', '.idx': os.link(tmp_path / f'p{suffix}', tmp_path / f'p{i}{suffix}')
    write_manifest(tmp_path, [part._replace(name=f'p{i}') for i in range(1000)], None)
    python('''
import resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
from fastdata import Corpus
for where in sys.argv[1:]: assert Corpus.open(where).tokens.tolist() == list(range(40)) * 1000
''', tmp_path, tmp_path / 'p?*.idx')


def sparse_store(prefix, n_bytes, n_docs):
    "A Megatron store of zeros, whose first documents are empty and whose last has all the tokens"
    with open(f'{prefix}.bin', 'wb') as file: file.truncate(n_bytes)
    with open(f'{prefix}.idx', 'wb') as file:
        file.write(struct.pack('<9sQBQQ', b'MMIDIDX', 1, 8, n_docs, n_docs + 1))
        file.seek(34 + 4 * (n_docs - 1))
        file.write(struct.pack('<i', n_bytes // 2))
        file.seek(34 + 20 * n_docs)
        file.write(struct.pack('<q', n_docs))


def test_opening_and_reading_rows_takes_no_memory_for_each_document(tmp_path):
    def peak(n_docs):
        for name in 'ab': sparse_store(tmp_path / f'{n_docs}{name}', 2**20, n_docs)
        tracemalloc.start()
        corpus = Corpus.open(f'{tmp_path}/{n_docs}[ab]')
        assert corpus.spans(np.array([5, n_docs - 1, 2 * n_docs - 1])).lengths.tolist() == [0, 2**19, 2**19]
        assert corpus.cut(2**19, 2**20).trace([0]).document.item() >= n_docs
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most
    peak(10)
    assert peak(100_000_000) < 2**21


@pytest.mark.skipif(sys.platform != 'linux', reason='It reads /proc')
def test_a_store_of_any_size_is_marked_for_random_reads_except_during_a_pass(tmp_path):
    def is_marked():
        with open('/proc/self/smaps') as file: _, _, rest = file.read().partition(f'{tmp_path}/a.bin')
        return 'rr' in rest.partition('VmFlags:')[2].partition('\n')[0].split()
    sparse_store(tmp_path / 'a', 2**21, 1)
    corpus = Corpus.open(tmp_path / 'a')
    assert is_marked()
    assert not corpus.tokens.any()
    assert not is_marked()
    fd.LMDataset(corpus, 8).batch([0])
    assert is_marked()


@pytest.mark.parametrize('kind', ['ours', 'ours, edited in place', 'Megatron', 'bare'])
def test_a_pickle_notices_one_changed_token(tmp_path, kind):
    tokens = np.zeros(200_000, np.uint8)

    def write():
        if kind == 'bare': return tokens.tofile(tmp_path / 'a.bin')
        Corpus(tokens, [0, len(tokens)]).save(tmp_path / 'a', overwrite=True)
        if kind == 'Megatron': (tmp_path / 'a.json').unlink()

    write()
    os.utime(tmp_path / 'a.bin', (1, 1))
    sent = pickle.dumps(Corpus.open(tmp_path / 'a.bin', dtype='uint8'))
    assert pickle.loads(sent).n_tokens == len(tokens)
    tokens[1000] = 1
    if kind == 'ours, edited in place': tokens.tofile(tmp_path / 'a.bin')
    else: write()
    with pytest.raises(ValueError, match='has been replaced'): pickle.loads(sent)


def test_a_pickle_outlives_writing_the_same_store_again(tmp_path):
    sent = pickle.dumps(numbered([[3]]).save(tmp_path / 'a'))
    numbered([[3]]).save(tmp_path / 'a')
    os.utime(tmp_path / 'a.bin', (1, 1))
    assert rows_of(pickle.loads(sent)) == [[0, 1, 2]]


def llmc_bytes(ids, magic=20240520, version=1, dtype='<u2'):
    return struct.pack('<3i', magic, version, len(ids)).ljust(1024, b'\0') + np.array(ids, dtype).tobytes()


@pytest.mark.parametrize(('name', 'dtype', 'write'), [
    ('train.bin', 'uint16', lambda path, ids: np.array(ids, np.uint16).tofile(path)),
    ('tokens.raw', np.int32, lambda path, ids: np.array(ids, np.int32).tofile(path)),
    ('gpt2.bin', None, lambda path, ids: path.write_bytes(llmc_bytes(ids))),
    ('llama.bin', None, lambda path, ids: path.write_bytes(llmc_bytes(ids, 20240801, 7, '<u4'))),
    ('ids.npy', None, lambda path, ids: np.save(path, np.array(ids, np.uint32))),
    ('rows.npy', None, lambda path, ids: np.save(path, np.reshape(ids, (-1, 10))))])
def test_bare_files_train_pickle_and_save(tmp_path, name, dtype, write):
    ids = list(range(50_000, 55_000))
    write(tmp_path / name, ids)
    corpus = Corpus.open([tmp_path / name] * 2, dtype=dtype)
    sent = pickle.dumps(corpus)
    assert len(sent) < 1000
    x, _ = fd.LMDataset(pickle.loads(sent), 4000).batch([1])
    assert x[0].tolist() == (ids * 2)[4000:8000]
    assert corpus.save(tmp_path / 'store').tokens.tolist() == ids * 2


@pytest.mark.parametrize(('contents', 'options', 'message'), [
    (bytes(10), {}, 'name their type'), (bytes(7), dict(dtype='uint16'), 'truncated'),
    (bytes(8), dict(dtype='float32'), 'integers'), (llmc_bytes([1, 2])[:-2], {}, 'truncated'),
    (llmc_bytes([1], version=2), {}, 'version 2'), (llmc_bytes([1]), dict(dtype='uint8'), 'leave out dtype'),
    (np.array([5, 6], np.uint16).tobytes(), dict(dtype='uint32', tok=TOK), 'check dtype')])
def test_a_bare_file_is_never_guessed_at(tmp_path, contents, options, message):
    (tmp_path / 'a.bin').write_bytes(contents)
    with pytest.raises(ValueError, match=message): Corpus.open(tmp_path / 'a.bin', **options)


def test_an_array_of_objects_is_not_unpickled(tmp_path):
    np.save(tmp_path / 'a.npy', np.array([[1], [2, 3]], object))
    with pytest.raises(ValueError, match='read as object'): Corpus.open(tmp_path / 'a.npy')


ODD_VALUES = [None, -1, 0, 1, 2**70, 1.5, True, '', '../p', 'uint16', 'float32', [], {}, [[]], {'kind': 1}]


def with_an_odd_value(text, rng):
    values = json.loads(text)
    holder = rng.choice([values, *values['parts']])
    name = rng.choice(list(holder))
    if rng.random() < 0.1: del holder[name]
    else: holder[name] = rng.choice(ODD_VALUES)
    return json.dumps(values).encode()


def fuzz(folder, rounds):
    "Each mutated file gives the tokens that it holds, or a clear error, under a cap on memory and time"
    import resource
    import signal

    import psutil
    from test_fuzz import mutated

    def parts(path):
        corpus = Corpus.open(path.parent)
        assert rows_of(corpus) == [[0, 1], [2], [100]]
        assert len(corpus.meta) == 2

    def npy(path): assert Corpus.open(path).tokens.tolist() == np.load(path).ravel().tolist()

    def llmc(path):
        assert Corpus.open(path).tokens.tobytes() == path.read_bytes()[1024:]

    as_folder([numbered([[2, 1]]), numbered([[1]], 1)], folder / 'parts')
    np.save(folder / 'a.npy', np.arange(6, dtype=np.uint16).reshape(2, 3))
    (folder / 'a.bin').write_bytes(llmc_bytes([1, 2, 3]))
    cases = [('parts/manifest.json', parts, mutated), ('parts/manifest.json', parts, with_an_odd_value),
             ('a.npy', npy, mutated),
             ('a.bin', llmc, lambda data, rng: mutated(data[:24], rng) + data[24:])]
    for name, check, _ in cases: check(folder / name)
    room = psutil.Process().memory_info().vms + 2**31
    resource.setrlimit(resource.RLIMIT_AS, (room, room))
    for name, check, mutate in cases:
        path = folder / name
        clean = path.read_bytes()
        rng = random.Random(0)
        refused = 0
        for _ in range(rounds):
            path.write_bytes(mutate(clean, rng))
            signal.alarm(30)
            try:
                check(path)
            except (ValueError, FileNotFoundError) as error:
                assert str(folder) in str(error), path.read_bytes()
                refused += 1
        assert 0 < refused < rounds, name
        path.write_bytes(clean)


def test_a_mutated_manifest_or_header_never_crashes_its_reader(tmp_path):
    python('import sys, pathlib; sys.path.insert(0, sys.argv[1]); import test_opening;'
           'test_opening.fuzz(pathlib.Path(sys.argv[2]), 400)', os.path.dirname(__file__), tmp_path)


def test_a_file_of_bare_tokens_takes_its_tokenizer_by_name(tmp_path):
    np.array([15496, 995], np.uint16).tofile(tmp_path / 'tokens.bin')
    corpus = fd.Corpus.open(tmp_path / 'tokens.bin', 'openai-community/gpt2', dtype='uint16')
    assert corpus.tok.decode(corpus[0]) == 'Hello world'


@pytest.mark.parametrize('remote', [False, True])
def test_a_folder_is_never_taken_for_the_store_of_the_same_name(tmp_path, remote):
    name = f'memory://{tmp_path.name}/tokens' if remote else str(tmp_path / 'tokens')
    tok = fd.ByteTextTokenizer(add_eos=True)
    fd.pre_tokenize(sentences(10), tok, name)
    fd.pre_tokenize(sentences(30), tok, f'{name}/')
    with pytest.raises(ValueError, match='both a store and a folder'):
        fd.lm_dls([f'{name}/'], 8, bs=2, valid=0)
    for where, n_docs in (name, 10), (f'{name}/', 30):
        assert fd.lm_dls(Corpus.open(where), 8, bs=2, valid=0).train_ds.corpus.n_docs == n_docs
