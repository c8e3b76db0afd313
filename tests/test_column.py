"The token column beside a plain column of tuples, and under fastai's own loaders"
import copy
import io
import operator
import pickle
import random

import numpy as np
import pandas as pd
import pytest
import torch
from fastai.text.all import (
    Categorize,
    CrossEntropyLossFlat,
    Datasets,
    Learner,
    LMDataLoader,
    LMTensorText,
    SortedDL,
    pad_input,
)

import fastdata as fd
from fastdata.prepare.column import TokenArray

TOK = fd.ByteTextTokenizer()
TOKENIZED = operator.attrgetter('tokenized')


def tuples(column): return [ids if isinstance(ids, tuple) else as_tuple(ids) for ids in column]
def as_tuple(ids): return tuple(ids.tolist()) if isinstance(ids, torch.Tensor) else None


def both(seed, gaps=True):
    "A frame with a token column, and the same with tuples"
    rng = random.Random(seed)
    texts = [''.join(rng.choices('abÿ', k=rng.randint(0, 3))) for _ in range(30)]
    ours = pd.DataFrame({'group': [i % 4 for i in range(30)], 'ids': TokenArray(TOK.encode_batch(texts))})
    if gaps: ours = ours.reindex(rng.sample(range(34), 34)).reset_index(drop=True)
    return ours, ours.assign(ids=pd.Series(tuples(ours.ids), dtype=object))


OPERATIONS = {
    'sort': lambda df: df.sort_values('ids', kind='stable'),
    'sort down': lambda df: df.sort_values(['ids', 'group'], ascending=False, na_position='first'),
    'drop duplicates': lambda df: df.drop_duplicates('ids', keep='last'),
    'fill forward': lambda df: df.ffill(limit=1),
    'fill from a column': lambda df: df.assign(ids=df.ids.fillna(df.ids.shift(2))),
    'where': lambda df: df.assign(ids=df.ids.where(df.group > 1, df.ids.shift(-1))),
    'combine first': lambda df: df[:20].combine_first(df.shift(3)),
    'concat': lambda df: pd.concat([df[5:9], df[::-3]]),
    'merge on it': lambda df: df.dropna().merge(df.dropna(), on='ids').sort_values(
        ['ids', 'group_x', 'group_y'], ignore_index=True),
    'group by it': lambda df: df.groupby('ids', as_index=False).group.sum(),
    'first of a group': lambda df: df.groupby('group').first(),
    'index by it': lambda df: df.dropna().set_index('ids').sort_index(kind='stable').reset_index(),
    'align on it': lambda df: (df.groupby('ids').sum() + df[::2].groupby('ids').sum()).reset_index(),
    'rank': lambda df: df.assign(group=df.ids.rank()),
    'isin a column': lambda df: df[df.ids.isin(df.ids[:6])],
    'isin a list': lambda df: df[df.ids.isin(list(df.ids.dropna()[:6]))],
    'equal to a row': lambda df: df[df.ids == df.ids.dropna().iloc[0]],
    'unlike a column': lambda df: df[df.ids != df.ids.shift()],
    'below a row': lambda df: df.dropna()[df.ids.dropna() < df.ids.dropna().iloc[0]],
}


@pytest.mark.parametrize('name', OPERATIONS)
def test_an_operation_gives_what_it_gives_on_tuples(name):
    for seed in range(3):
        found, expected = map(OPERATIONS[name], both(seed))
        assert tuples(found.ids) == tuples(expected.ids)
        pd.testing.assert_frame_equal(found.drop(columns='ids'), expected.drop(columns='ids'))
        assert found.ids.array.corpus.tok is TOK


def test_random_edits_change_those_cells_and_no_copy():
    rng = random.Random(0)
    df, plain = both(0)
    before = df.copy()
    expected = list(plain.ids)
    for _ in range(60):
        row = rng.randrange(len(df))
        text = 'xyz'[:rng.randint(0, 3)]
        way = rng.randrange(5)
        if way == 0: df.at[row, 'ids'] = TOK(text)
        if way == 1: df.iat[row, 1] = TOK(text).tolist()
        if way == 2: df.loc[row, 'ids'] = text
        if way == 3: df.loc[df.index == row, 'ids'] = TokenArray(TOK.encode_batch([text]))
        if way == 4: df.loc[row, 'ids'] = None
        expected[row] = None if way == 4 else as_tuple(TOK(text))
        assert tuples(df.ids) == expected and as_tuple(df.ids[row]) == expected[row]
    assert tuples(before.ids) == list(plain.ids)
    file = io.BytesIO()
    df.to_parquet(file)
    for saved in pd.read_parquet(file), pickle.loads(pickle.dumps(df)), copy.deepcopy(df):
        assert saved.equals(df) and not saved.equals(before)


def test_fillna_takes_a_text_a_row_or_rows_by_label():
    column = pd.Series(TokenArray(TOK.encode_batch(['ab']))).reindex([0, 1, 2])
    def texts(rows): return [None if ids is None else TOK.decode(ids) for ids in rows]
    assert texts(column.fillna('')) == ['ab', '', '']
    assert texts(column.fillna({2: TOK('new')})) == ['ab', None, 'new']
    assert texts(column.array.fillna(TOK('new'), limit=1)) == ['ab', 'new', None]
    assert texts(column) == ['ab', None, None]


def test_a_row_is_found_whole_however_it_is_given():
    column = pd.Series(TokenArray.from_rows([[1, 2], [1], [2, 1], [], None]))
    for row in (1, 2), torch.tensor([1, 2]):
        assert (column == row).tolist() == [True, False, False, False, False]
    assert column.isin([[1], np.array([2, 1]), None]).tolist() == [False, True, True, False, True]
    assert not column.isin([1, 'text']).any() and not (column == 1).any()
    assert [2, 1] in column.array and [2] not in column.array


def test_a_text_is_found_by_its_tokens():
    column = pd.Series(TokenArray(TOK.encode_batch(['ab', 'c', 'ab', 'de'])))
    assert (column == 'ab').tolist() == [True, False, True, False]
    assert column.isin(['c', 'de', TOK('zz')]).tolist() == [False, True, False, True]
    assert (column != pd.Series(['ab', 'c', 'x', 'y'], dtype=object)).tolist() == [False, False, True, True]


def test_frames_can_be_compared_and_cells_still_compute_as_tensors():
    df, _ = both(0)
    pd.testing.assert_frame_equal(df, df.copy())
    with pytest.raises(AssertionError):
        pd.testing.assert_series_equal(df.ids.fillna('a'), df.ids.fillna('b'))
    cell, = TokenArray.from_rows([[7, 7, 8]]).astype(object)
    assert (cell == 7).tolist() == [True, True, False]
    assert (cell[1:] == cell[:-1]).tolist() == [True, False]


def test_what_is_no_row_of_this_tokenizer_is_refused():
    column = TokenArray(TOK.encode_batch(['ab', 'c']))
    with pytest.raises(TypeError, match='whole numbers'): column[0] = 1.5
    with pytest.raises(ValueError, match='different tokenizers'):
        column[:1] = TokenArray(fd.pre_tokenize(['a b'], fd.VocabTokenizer()))
    with pytest.raises(TypeError, match='no tokenizer'): TokenArray.from_rows([[1]])[0] = 'text'
    assert [TOK.decode(ids) for ids in column] == ['ab', 'c']


def test_csv_comes_back_as_tokens_when_asked():
    df, _ = both(0)
    back = pd.read_csv(io.StringIO(df.to_csv(index=False)), dtype={'ids': 'tokens'}, skip_blank_lines=False)
    assert isinstance(back.ids.array, TokenArray) and tuples(back.ids) == tuples(df.ids)


@pytest.fixture
def lines(tmp_path):
    path = tmp_path / 'poem.txt'
    path.write_text('roses are <b>red</b>\n' * 12)
    return fd.read_and_prepare_data(path)


def lm_loaders(df, *more):
    splits = [list(range(len(df) - 2)), [len(df) - 2, len(df) - 1]]
    dsets = Datasets(df, [[TOKENIZED, *more]], splits=splits, dl_type=LMDataLoader)
    return dsets.dataloaders(bs=2, seq_len=24)


def always(text, n_ids):
    "A model that predicts one byte everywhere"
    model = torch.nn.Embedding(n_ids, n_ids)
    with torch.no_grad(): model.weight[:, int(TOK(text))] = 100
    return model


@pytest.mark.parametrize('route', ['lines', 'chunks', 'parquet', 'mapped', 'with the tokenizer'])
def test_fastai_shows_batches_and_results_as_text(lines, route, capsys, monkeypatch):
    monkeypatch.setattr('fastai.text.data.display_df', lambda df: print(df.to_string()))
    monkeypatch.setattr('fastai.text.learner.display_df', lambda df: print(df.to_string()))
    df = lines
    if route == 'mapped': df = lines.assign(tokenized=lines.text.map(TOK))
    if route != 'lines': df = fd.convert_data_to_seq_length(df, 46)
    if route == 'parquet': df = pd.read_parquet(io.BytesIO(df.to_parquet()))
    assert type(df.tokenized[0]) is LMTensorText
    dls = lm_loaders(df, *[TOK] if route == 'with the tokenizer' else [])
    dls.show_batch()
    assert '<b>red<' in capsys.readouterr().out
    Learner(dls, always('z', TOK.vocab_size), loss_func=CrossEntropyLossFlat()).show_results()
    shown = capsys.readouterr().out
    assert '<b>red<' in shown and 'zzzzzzzz' in shown


def test_fastai_shows_a_class_beside_each_text(lines, capsys):
    df = lines.assign(label=['yes', 'no'] * 6)
    dsets = Datasets(df, [[TOKENIZED], [operator.attrgetter('label'), Categorize()]], dl_type=SortedDL)
    dsets.dataloaders(bs=12, before_batch=pad_input).show_batch(max_n=12)
    shown = capsys.readouterr().out
    assert shown.count('roses are') == 12 and shown.count('target:     yes') == 6


def test_ids_without_a_tokenizer_are_shown_as_numbers(capsys):
    df = fd.convert_data_to_seq_length(pd.DataFrame({'tokenized': [list(range(300))]}), 50)
    lm_loaders(df).valid.show_batch()
    assert 'target:     201 202 203' in capsys.readouterr().out


def test_a_batch_that_its_transforms_decode_is_still_shown_by_fastai(lines, capsys):
    lines.tokenized[0]  # makes a tensor, which registers our ways of showing
    dsets = Datasets(['ab' * 20] * 4, [[TOK]], dl_type=LMDataLoader)
    dsets.dataloaders(bs=2, seq_len=4).show_batch()
    shown = capsys.readouterr().out
    assert 'abab' in shown and 'input:' not in shown
