"`Corpus` against plain lists"
import pickle
from itertools import accumulate, pairwise

import numpy as np
import pytest
from helpers import rows_of
from hypothesis import given
from hypothesis import strategies as st

from fastdata import ByteTextTokenizer, Corpus, LMDataset
from fastdata.corpus.bounds import Bounds, Section
from fastdata.corpus.megatron import Piece

documents = st.lists(st.lists(st.lists(st.integers(0, 70_000), max_size=5), max_size=3), min_size=2, max_size=8)


def made(docs): return Corpus.from_seqs(sum(docs, []), docs=[0, *accumulate(map(len, docs))])
def docs_of(corpus): return [rows_of(corpus)[a:b] for a, b in pairwise(corpus.docs)]


@given(documents, st.none() | st.integers(0, 9), st.data())
def test_a_split_keeps_every_document_whole(docs, seed, data):
    corpus, n = made(docs), data.draw(st.integers(1, len(docs) - 1))
    train, valid = corpus.split(n, seed)
    assert valid.n_docs == n and sorted(docs_of(train) + docs_of(valid)) == sorted(docs)
    assert seed is not None or docs_of(train) + docs_of(valid) == docs
    for part in train, valid:
        assert part.tokens.tolist() == sum(rows_of(part), [])
        assert not part.n_tokens or np.shares_memory(max(part, key=len), corpus.tokens)
        assert docs_of(pickle.loads(pickle.dumps(part))) == docs_of(part)


@given(documents, st.booleans(), st.data())
def test_cuts_and_slices_of_any_view_agree_with_lists(docs, scatter, data):
    corpus = made(docs).split(1, seed=0)[0] if scatter else made(docs)
    for _ in range(2):
        tokens, rows = corpus.tokens.tolist(), rows_of(corpus)
        lo, hi = sorted(data.draw(st.integers(0, len(tokens))) for _ in range(2))
        picked = data.draw(st.slices(len(rows) + 1))
        assert rows_of(corpus[picked]) == rows[picked]
        corpus = corpus.cut(lo, hi)
        assert corpus.tokens.tolist() == sum(rows_of(corpus), []) == tokens[lo:hi]
        assert sum(docs_of(corpus), []) == rows_of(corpus)


@given(documents, documents, st.integers(1, 4))
def test_joining_equals_writing_all_at_once(tmp_path_factory, a, b, piece):
    tmp = tmp_path_factory.mktemp('join')
    joined = Corpus.concat([made(a).save(tmp / 'a'), made(b)], out=tmp / 'joined')
    assert docs_of(joined) == a + b or not (sum(a, []) and sum(b, []))
    assert rows_of(Corpus.from_pieces(joined.pieces(piece, piece), joined.dtype, None)) == sum(a + b, [])
    if sum(a, []) and sum(b, []):
        Corpus.from_pieces(made(a + b).pieces(piece, piece), joined.dtype, None, tmp / 'once')
        assert all((tmp / f'joined.{o}').read_bytes() == (tmp / f'once.{o}').read_bytes() for o in ('bin', 'idx'))


@pytest.mark.parametrize('ids, dtype', [([255], 'uint8'), ([65535], 'uint16'), ([65536], 'int32'), ([-100, 5], 'int8'),
                                        ([-100, 65535], 'int32'), ([2**40], 'int64')])
def test_ids_come_back_exactly_or_are_refused(tmp_path, ids, dtype):
    stored = Corpus.from_seqs([ids]).save(tmp_path / 'a')
    assert (stored.dtype, stored[0].tolist()) == (dtype, ids)
    if not np.can_cast(dtype, 'uint16'):
        with pytest.raises(ValueError, match='does not fit in uint16'): Corpus.from_seqs([ids], dtype='uint16')


def test_offsets_are_64_bit_whatever_the_lengths_are():
    sizes = np.full(3, 2**30, np.int32)
    bounds = Bounds.over([Section(np.arange(3) * 2**31, 3 * 2**31, 'a.idx', 1, sizes)])
    assert bounds.edges().tolist() == [0, 2**30, 2**31, 3 * 2**30]


def test_a_corpus_cannot_be_written_to_or_read_past():
    corpus = Corpus.from_seqs([[1, 2], [3]])
    with pytest.raises(ValueError, match='read-only'): corpus[0][0] = 9
    for view in corpus, corpus[[1, 0]]:
        for at in -1, 2, 99:
            with pytest.raises(IndexError): view.read_into(np.empty(2, np.int64), *np.array([[at], [2], [0]]))
    with pytest.raises(ValueError, match='must rise'): Corpus([1, 2, 3], [0, 9, 3])


def test_corpora_of_different_tokenizers_are_not_joined():
    a, b = (ByteTextTokenizer(extra_ids=n).encode_batch(['a']) for n in (0, 1))
    with pytest.raises(ValueError, match='different tokenizers'): Corpus.concat([a, b])


def test_a_batch_reads_as_little_of_a_large_index_as_of_a_small_one(tmp_path, monkeypatch):
    def entries_read(n):
        Corpus(np.zeros(20 * n, np.uint8), np.arange(n + 1) * 20).save(tmp_path / str(n))
        stored, asked = Corpus.open(tmp_path / str(n)), []
        with monkeypatch.context() as patch:
            patch.setattr(Bounds, 'spans', lambda self, rows, f=Bounds.spans: asked.append(len(rows)) or f(self, rows))
            LMDataset(stored.split(0.1)[0], 8).batch([0, 5])
        return sum(asked)
    assert 0 < entries_read(100) == entries_read(10_000) < 20


@pytest.mark.parametrize(('last', 'dtype'), [(7, 'u1'), (-1, 'i2'), (256, 'u2'), (2**31, 'i8')])
def test_a_late_row_decides_the_type_of_all(last, dtype):
    rows = [[200] * 3000] * 200 + [[], [last]]
    corpus = Corpus.from_seqs(rows)
    assert (rows_of(corpus), corpus.dtype) == (rows, dtype)
    with pytest.raises(TypeError, match='Row 202 must'): Corpus.from_seqs([*rows, [0.5]])


@given(st.lists(st.integers(0, 9), max_size=5), st.integers(0, 30))
def test_pieces_are_joined_whatever_room_was_guessed(sizes, room):
    pieces = (Piece(np.full(n, i, np.uint8), np.array([n])) for i, n in enumerate(sizes))
    corpus = Corpus.from_pieces(pieces, np.dtype('u1'), None, room=room)
    assert rows_of(corpus) == [[i] * n for i, n in enumerate(sizes)]
