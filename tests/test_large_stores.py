"A large store is framed, filtered and split where it lies"
import pickle
from uuid import uuid4

import numpy as np
import pytest
from helpers import listed

from fastdata import ByteTextTokenizer, Corpus, lm_dls, pre_tokenize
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


def test_a_large_store_whose_texts_spell_their_eos_gets_no_second(tmp_path, monkeypatch, pretrained):
    monkeypatch.setattr(ends, '_MOST_COPIED', 100)
    tok = pretrained('openai-community/gpt2')
    pre_tokenize([f"{row['text']}{tok.eos_token}\n" for row in ROWS], tok, tmp_path / 'a')
    tokens = lm_dls(tmp_path / 'a', 32, 4, valid=0).train_ds.corpus.tokens
    assert np.sum(tokens == tok.eos_token_id) == len(ROWS)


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
