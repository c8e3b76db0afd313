"Duplicates and shared runs, beside sets of tuples"
import json
import random
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from helpers import rows_of

import fastdata as fd
from fastdata.cli import main
from fastdata.corpus import duplicates
from fastdata.corpus import overlap as overlap_module
from fastdata.corpus.samples import even_stretches

TOK = fd.ByteTextTokenizer()


@pytest.fixture
def small_blocks(monkeypatch):
    "So that documents and runs cross the edges of blocks"
    monkeypatch.setattr(duplicates, '_BLOCK_TOKENS', 7)
    monkeypatch.setattr(duplicates, '_DOCUMENTS_AT_ONCE', 6)
    monkeypatch.setattr(overlap_module, '_BLOCK_TOKENS', 5)


def random_corpus(rng, longest, dtype=np.uint16):
    "Shuffled documents of up to three sequences over two ids, and each as a tuple"
    documents = [[rng.choices([1, 200], k=rng.randint(0, longest)) for _ in range(rng.randint(1, 3))]
                 for _ in range(rng.randint(1, 30))]
    corpus = fd.Corpus.from_seqs([ids for document in documents for ids in document], dtype=dtype,
                                 docs=np.cumsum([0, *map(len, documents)]))
    order = rng.sample(range(len(documents)), len(documents))
    return corpus.select(order), [tuple(sum(documents[i], [])) for i in order]


def documents_of(corpus):
    return [tuple(corpus.stream(start, start + length).tolist()) for start, length in zip(*corpus.document_spans())]


@pytest.mark.parametrize('seed', range(20))
def test_unique_keeps_the_first_of_equal_documents(seed, small_blocks):
    corpus, documents = random_corpus(random.Random(seed), 2)
    assert documents_of(corpus.unique()) == list(dict.fromkeys(documents))


@pytest.mark.parametrize('seed', range(20))
def test_pairs_are_copies_only_if_both_sides_are(seed, small_blocks):
    rng = random.Random(seed)

    def pairs(dtype):
        rows = [tuple(tuple(rng.choices([0, 1], k=rng.randint(0, 2))) for _ in 'ab') for _ in range(25)]
        return [fd.Corpus.from_seqs(side, dtype=dtype) for side in zip(*rows)], rows

    train, train_rows = pairs(np.uint8)
    held_out, held_out_rows = pairs(np.int32)
    assert duplicates.has_copy(held_out, train).tolist() == [row in train_rows for row in held_out_rows]
    assert duplicates.distinct_documents(*train).tolist() == sorted(map(train_rows.index, set(train_rows)))


def test_unique_keeps_the_columns_and_the_tokenizer_of_a_store(tmp_path):
    ids = TOK.encode_batch(['a', 'b', 'a', 'c'])
    fd.Corpus(ids.tokens, ids.offsets, tok=TOK, meta=pd.DataFrame({'id': [10, 11, 12, 13]})).save(tmp_path / 'store')
    unique = fd.Corpus.open(tmp_path / 'store').unique()
    assert [unique.tok.text(row) for row in unique] == ['a', 'b', 'c']
    assert unique.meta['id'].tolist() == [10, 11, 13]
    assert rows_of(ids[:0].unique()) == []


def plain_overlap(train, held_out, n):
    "Each held-out document's shared positions, and the first training document with each run"
    first_with = {}
    for number, document in enumerate(train):
        for start in range(len(document) - n + 1): first_with.setdefault(document[start:start + n], number)
    shared = [{start + i for start in range(len(document) - n + 1) if document[start:start + n] in first_with
               for i in range(n)} for document in held_out]
    return shared, first_with


@pytest.mark.parametrize('seed', range(40))
@pytest.mark.filterwarnings('ignore:.*where no run can be found')
def test_overlap_finds_the_positions_that_a_set_of_tuples_does(seed, small_blocks):
    rng = random.Random(seed)
    n = rng.choice([1, 2, 6, 9, 12])
    train, train_documents = random_corpus(rng, 9)
    held_out, held_out_documents = random_corpus(rng, 9, rng.choice([np.uint8, np.uint16]))
    expected, first_with = plain_overlap(train_documents, held_out_documents, n)
    found = fd.overlap(train, held_out, n)
    positions = [set() for _ in expected]
    for document, start, length, train_document in found.passages.values.tolist():
        assert not {start - 1, start + length} & expected[document]  # it is as long as can be
        assert train_document == first_with[held_out_documents[document][start:start + n]]
        positions[document] |= set(range(start, start + length))
    assert positions == expected
    assert found.shares.tolist() == [len(shared) / max(len(document), 1)
                                     for shared, document in zip(expected, held_out_documents)]


def test_runs_with_one_hash_are_told_apart():
    morse = np.bitwise_count(np.arange(2048)) % 2
    found = fd.overlap(fd.Corpus.from_seqs([morse]), fd.Corpus.from_seqs([1 - morse, morse]), 2048)
    assert found.shares.tolist() == [0, 1]


def test_memory_does_not_follow_the_training_store(tmp_path):
    rng = np.random.default_rng(0)
    tokens = rng.integers(0, 50_000, 20_000_000, np.uint16)
    train = fd.Corpus(tokens, np.arange(0, len(tokens) + 1, 1000)).save(tmp_path / 'train')
    held_out = fd.Corpus.from_seqs([tokens[-700:], tokens[999:1040], tokens[970:1030]])
    fd.overlap(train[:1], held_out)
    train[:2].unique()
    for job, expected in [(lambda: fd.overlap(train, held_out).shares.tolist(), [1, 0, 0]),
                          (lambda: train.unique().n_docs, 20_000)]:
        tracemalloc.start()
        found = job()
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert found == expected and peak < tokens.nbytes / 5


def test_corpora_of_different_tokenizers_are_refused():
    with pytest.raises(ValueError, match='different tokenizers'):
        fd.overlap(TOK.encode_batch(['a b']), fd.pre_tokenize(['a b'], fd.VocabTokenizer()))


def test_a_passage_stays_text():
    corpus = TOK.encode_batch(['<script>\x1b[31m</script>'])
    found = fd.overlap(corpus, corpus, 5)
    assert '<script>' not in found._repr_html_() and '&lt;script&gt;' in found._repr_html_()
    assert r'<script>\x1b[31m' in repr(found)


def test_the_command_shows_passages_or_lists_them(tmp_path, capsys):
    TOK.encode_batch(['Nothing.', 'It was the best of times.']).save(tmp_path / 'train')
    TOK.encode_batch(['New text, all of it.', 'For the best of them']).save(tmp_path / 'test')
    command = ['overlap', str(tmp_path / 'train'), str(tmp_path / 'test'), '-n', '10']
    assert main(command) == 0
    shown = capsys.readouterr().out
    assert '1 of 2 held-out documents' in shown and ' the best of t\n' in shown
    assert main([*command, '--json']) == 0
    assert json.loads(capsys.readouterr().out) == dict(document=1, start=3, length=14, train_document=1,
                                                       text=' the best of t')
    assert main([*command[:-1], '0']) == 1 and '-n must be at least 1' in capsys.readouterr().err


def test_stretches_lie_apart_within_their_range():
    for n in range(1, 40):
        for most in range(1, 45):
            taken = [i for stretch in even_stretches(n, most, 6) for i in stretch]
            assert taken == sorted(set(taken)) and 0 <= taken[0] and taken[-1] < n
            assert min(n, most) / 2 <= len(taken) <= most
