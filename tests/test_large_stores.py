"Stores are framed, filtered, split and joined where they lie"
import pickle
from unittest.mock import Mock
from uuid import uuid4

import numpy as np
import pytest
from helpers import listed

from fastdata import ByteTextTokenizer, Corpus, DocumentDataset, Loader, MixedDataset, lm_dls, pre_tokenize
from fastdata.common.arrays import edges_of
from fastdata.corpus import core
from fastdata.dls import parting
from fastdata.prepare import ends

TOK = ByteTextTokenizer()
ROWS = [dict(id=i, text=f'Text {i}{"." * (i % 9)}', answer=f' is {i}') for i in range(150)]


def sequences(corpus): return [row.tolist() for row in corpus]


@pytest.mark.parametrize('most_sequences', [1, 3])
@pytest.mark.parametrize(('before', 'after'), [([], [1]), ([2, 3], [1, 4]), ([2], [])])
def test_every_view_of_a_framed_store_is_that_of_a_copy(tmp_path, monkeypatch, before, after,
                                                        most_sequences):
    monkeypatch.setattr(core, '_MOST_LISTED', 50)
    random = np.random.default_rng(0)
    documents = [[random.integers(9, 999, random.integers(4)).tolist()
                  for _ in range(random.integers(most_sequences) + 1)] for _ in range(200)]

    def corpus():
        rows = [row for document in documents for row in document]
        return Corpus.from_seqs(rows, docs=edges_of(list(map(len, documents))))

    framed = corpus().save(tmp_path / 'a').framed(before, after)
    for document in documents:
        document[0] = before + document[0]
        document[-1] = document[-1] + after
    copy = corpus()
    for view in (lambda whole: whole, lambda whole: whole.cut(101, 402)[3:-3], lambda whole: whole[::-2][::3],
                 lambda whole: whole.select([199, 0, 64]), lambda whole: whole.split(0.4, seed=1)[0][5:]):
        expected = view(copy)
        for found in view(framed), pickle.loads(pickle.dumps(view(framed))):
            assert sequences(found) == sequences(expected)
            assert found.digest == expected.digest


@pytest.mark.parametrize('options', [{}, dict(pack=True), dict(field=('text', 'answer'))])
def test_a_large_store_gets_its_ends_without_a_copy(monkeypatch, options):
    monkeypatch.setattr(ends, '_MOST_COPIED', 100)
    url = f'memory://{uuid4().hex}/'
    pre_tokenize(ROWS, TOK, f'{url}parts/', field=options.get('field', 'text'), keep='id')
    stored = lm_dls(f'{url}parts/', 32, 4, seed=0, pack='pack' in options)
    expected = lm_dls(ROWS, 32, 4, tok=TOK, seed=0, keep='id', **options)
    assert stored.train_ds.corpus.is_remote
    assert stored.train.documents_at(3).id.tolist() == expected.train.documents_at(3).id.tolist()
    assert listed(stored.train) == listed(expected.train)
    assert listed(stored.valid) == listed(expected.valid)


@pytest.mark.parametrize(('name', 'layout', 'rare', 'is_copied'), [
    ('openai-community/gpt2', 'windows', 'Ended<|endoftext|>', True),
    ('openai-community/gpt2', 'windows', 'Ended<|endoftext|>' + ' \n' * 9, True),
    ('openai-community/gpt2', 'windows', 'Not<|endoftext|> ended', False),
    ('FacebookAI/roberta-base', 'texts', '<s>Begun', True)])
def test_one_text_with_its_own_end_in_a_large_store_gets_no_second(monkeypatch, pretrained, name,
                                                                   layout, rare, is_copied):
    monkeypatch.setattr(ends, '_MOST_COPIED', 100)
    tok = pretrained(name)
    texts = [f'Text {i}' for i in range(600)]
    texts[301] = rare
    url = f'memory://{uuid4().hex}/tokens'
    pre_tokenize(texts, tok, url)
    options = dict(layout=layout, valid=0, seed=0)
    expected = listed(lm_dls(texts, 32, tok=tok, **options).train)
    for _ in range(2):
        stored = lm_dls(url, 32, **options)
        assert listed(stored.train) == expected
        assert stored.train_ds.corpus.is_remote != is_copied


def test_a_large_store_is_searched_once_and_again_when_it_is_replaced(tmp_path, monkeypatch, pretrained):
    monkeypatch.setattr(ends, '_MOST_COPIED', 100)
    search = Mock(wraps=ends._has_own_ends)
    monkeypatch.setattr(ends, '_has_own_ends', search)
    tok = pretrained('openai-community/gpt2')
    for last in 'Open', 'Ended<|endoftext|>':
        pre_tokenize([*(row['text'] for row in ROWS), last], tok, tmp_path / 'a')
        for _ in range(2):
            tokens = lm_dls(tmp_path / 'a', 32, 4, valid=0).train_ds.corpus.tokens
            assert np.sum(tokens == tok.eos_token_id) == len(ROWS) + 1
    assert search.call_count == 2


def test_equal_prompts_stay_on_one_side_however_many_there_are(monkeypatch):
    monkeypatch.setattr(parting, '_MOST_GROUPED', 100)
    corpus = pre_tokenize(ROWS * 3, TOK, field=('text', 'answer'), keep='id')
    held = []
    for seed in 0, 1:
        dls = lm_dls(corpus, 32, 4, valid=0.2, seed=seed)
        train, valid = (task.corpus.meta.id.tolist() for task in (dls.train_ds, dls.valid_ds))
        assert (len(train), len(valid)) == (360, 90)
        assert not set(train) & set(valid)
        held.append(valid)
    assert held[0] != held[1]


def test_one_column_is_read_from_stores_that_do_not_all_have_it(tmp_path):
    pre_tokenize(ROWS[:2], TOK, tmp_path / 'a', keep=('id', 'answer'))
    pre_tokenize(ROWS[2:3], TOK, tmp_path / 'b', keep='answer')
    assert Corpus.open(tmp_path)[::-1].column('id').to_pylist() == [None, 1, 0]


def test_stores_of_prompts_and_of_texts_do_not_open_as_one(tmp_path):
    pre_tokenize(ROWS, TOK, tmp_path / 'a')
    pre_tokenize(ROWS, TOK, tmp_path / 'b', field=('text', 'answer'))
    with pytest.raises(ValueError, match=r"'texts'.*'prompts'.*MixedDataset"): lm_dls(tmp_path, 32)


def test_stores_with_and_without_eos_open_as_one_only_when_asked(tmp_path):
    ended = TOK.with_ends(False, True)
    pre_tokenize(ROWS, ended, tmp_path / 'a')
    pre_tokenize(ROWS, TOK, tmp_path / 'b')
    with pytest.raises(ValueError, match=r'add_eos.*tok='): lm_dls(tmp_path, 32)
    assert len(pickle.loads(pickle.dumps(Corpus.open(tmp_path, tok=ended)))) == 2 * len(ROWS)


def test_a_wrong_dtype_is_refused_by_the_one_call_loaders_too(tmp_path):
    np.full(1000, 100, np.uint16).tofile(tmp_path / 'train.bin')
    with pytest.raises(ValueError, match='check dtype'):
        lm_dls(tmp_path / 'train.bin', 32, 2, tok=TOK, dtype='uint32')


def test_long_ids_stay_exact_in_a_mix_with_a_source_that_has_none():
    named = pre_tokenize([dict(text='one', id=2**60 + 1)], TOK, keep='id')
    tasks = [DocumentDataset(corpus, 8) for corpus in (named, pre_tokenize(['two'], TOK))]
    lines = Loader(MixedDataset(tasks, [1, 1]), 2).documents_at(0)
    assert lines.id.dropna().tolist() == [2**60 + 1]
