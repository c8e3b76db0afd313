"The `*_dls` functions of running text give for a store what they give for its source"
import json
import warnings
from uuid import uuid4

import numpy as np
import pyarrow.compute as pc
import pytest
from helpers import listed

from fastdata import (
    ByteTextTokenizer,
    Corpus,
    bert_dls,
    lm_dls,
    mlm_dls,
    pre_tokenize,
    t5_dls,
)
from fastdata.prepare import ends

TOK = ByteTextTokenizer(specials=['<mask>', '<cls>', '<sep>'], extra_ids=20)
TEXTS = [f'Text {i} starts here.\nIt goes on{"." * (i % 9)}\nIt ends' for i in range(60)]
ROWS = [dict(id=f'row {i}', score=i % 5, text=text, prompt=f'{i}+1 is', completion=f' {i + 1}')
        for i, text in enumerate(TEXTS)]
PAIR = 'prompt', 'completion'


def batches(make, source, **options):
    dls = make(source, 32, 4, seed=0, **options)
    return listed(dls.train), listed(dls.valid)


@pytest.mark.parametrize('out', ['tokens', 'tokens/'])
@pytest.mark.parametrize(('make', 'options'), [
    (lm_dls, {}), (lm_dls, dict(eos=False)), (lm_dls, dict(pack=True)), (lm_dls, dict(layout='texts')),
    (mlm_dls, {}), (mlm_dls, dict(layout='texts')), (t5_dls, {})])
@pytest.mark.filterwarnings('ignore::fastdata.DataWarning')
def test_a_store_gives_the_batches_of_its_texts(tmp_path, out, make, options):
    pre_tokenize(TEXTS, TOK, f'{tmp_path}/{out}')
    assert batches(make, tmp_path / 'tokens', **options) == batches(make, TEXTS, tok=TOK, **options)


@pytest.mark.parametrize('layout', ['windows', 'texts'])
@pytest.mark.parametrize('name', ['openai-community/gpt2', 'FacebookAI/roberta-base'])
def test_subwords_get_each_end_once(tmp_path, pretrained, name, layout):
    tok = pretrained(name)
    texts = [*TEXTS, '', f'{tok.bos_token}Ended already{tok.eos_token}\n', *TEXTS[:9]]
    pre_tokenize(texts, tok, tmp_path / 'a')
    options = dict(layout=layout, valid=0)
    assert batches(lm_dls, tmp_path / 'a', **options) == batches(lm_dls, texts, tok=tok, **options)


def test_a_held_out_store_and_a_test_set_get_their_ends_too(tmp_path):
    pre_tokenize(TEXTS[:50], TOK, tmp_path / 'a')
    pre_tokenize(TEXTS[50:], TOK, tmp_path / 'b')
    expected = batches(lm_dls, TEXTS[:50], tok=TOK, valid=TEXTS[50:])
    for source in tmp_path / 'a', TEXTS[:50]:
        for valid in tmp_path / 'b', TEXTS[50:]:
            assert batches(lm_dls, source, tok=TOK, valid=valid) == expected
    dls = lm_dls(tmp_path / 'a', 32, 4, valid=tmp_path / 'b')
    assert listed(dls.test_dl(tmp_path / 'b', with_labels=True)) == expected[1]


def test_a_large_store_is_copied_once_and_again_when_it_is_replaced(tmp_path, monkeypatch, recwarn):
    monkeypatch.setattr(ends, 'COSTLY_FOR_ANY', 1)
    warnings.simplefilter('always')
    for texts in TEXTS, [text.upper() for text in TEXTS]:
        pre_tokenize(texts, TOK, tmp_path / 'a')
        for _ in range(2): assert batches(lm_dls, tmp_path / 'a') == batches(lm_dls, texts, tok=TOK)
    assert len([each for each in recwarn if 'add_eos=True' in str(each.message)]) == 2


def plain_files(folder):
    paths = [folder / f'{name}.txt' for name in 'abc']
    for i, path in enumerate(paths): path.write_text('\n'.join(TEXTS[i::3]) + '\n' * i)
    return paths


def running_text(source, **options):
    return TOK.text(lm_dls(source, 32, valid=0, **options).train_ds.corpus.tokens, specials=True)


@pytest.mark.parametrize('out', ['tokens', 'tokens/'])
def test_the_lines_of_one_file_run_on(tmp_path, out):
    path = plain_files(tmp_path)[0]
    pre_tokenize(path, TOK, f'{tmp_path}/{out}', part_size=200)
    assert running_text(tmp_path / 'tokens') == path.read_text()


@pytest.mark.parametrize('out', ['tokens', 'tokens/'])
def test_the_lines_of_several_files_are_refused_with_calls_that_work(tmp_path, out):
    paths = plain_files(tmp_path)
    store = tmp_path / 'tokens'
    pre_tokenize(paths, TOK, f'{tmp_path}/{out}')
    for make in lm_dls, mlm_dls, t5_dls:
        with pytest.raises(ValueError, match=r"unit='file'.*eos=True.*eos=False"): make(store, 32)
    assert running_text(store, eos=False) == running_text(paths, tok=TOK, eos=False)
    assert running_text(store, eos=True) == running_text(paths, tok=TOK, unit='line')
    pre_tokenize(paths, TOK, f'{tmp_path}/{out}', unit='file')
    assert batches(lm_dls, store, valid=0) == batches(lm_dls, paths, tok=TOK, valid=0)


def test_stores_of_one_file_each_count_as_several_files(tmp_path):
    stores = [tmp_path / name for name in 'xyz']
    for path, store in zip(plain_files(tmp_path), stores): pre_tokenize(path, TOK, store)
    for source in stores, Corpus.concat(stores):
        with pytest.raises(ValueError, match="unit='file'"): lm_dls(source, 32)


def test_whole_files_of_subwords_give_the_batches_of_the_files(tmp_path, pretrained):
    tok = pretrained('openai-community/gpt2')
    paths = plain_files(tmp_path)
    pre_tokenize(paths, tok, tmp_path / 'tokens', unit='file')
    assert batches(lm_dls, tmp_path / 'tokens', valid=0) == batches(lm_dls, paths, tok=tok, valid=0)


@pytest.mark.parametrize('out', ['tokens', 'tokens/'])
@pytest.mark.parametrize('pack', [False, True])
def test_a_store_of_prompts_scores_only_completions(tmp_path, out, pack):
    pre_tokenize(ROWS, TOK, f'{tmp_path}/{out}', field=PAIR)
    stored = batches(lm_dls, tmp_path / 'tokens', pack=pack)
    assert stored == batches(lm_dls, ROWS, tok=TOK, field=PAIR, pack=pack)
    dls = lm_dls(tmp_path / 'tokens', 32, valid=0, bs=1, pack=pack)
    scored = ''.join(TOK.text(batch[-1][0], specials=True) for batch in dls.train)
    assert sorted(scored.split('</s>')[:-1]) == sorted(row['completion'] for row in ROWS)


def test_a_store_that_cannot_say_whether_it_holds_prompts_asks(tmp_path):
    tok = TOK.with_ends(False, True)
    pre_tokenize(ROWS, tok, field=PAIR).with_about({}).save(tmp_path / 'a')
    assert json.loads((tmp_path / 'a.json').read_text())['version'] == 1
    with pytest.raises(ValueError, match=r'prompts=True.*prompts=False'): lm_dls(tmp_path / 'a', 32)
    for prompts in True, False:
        assert (batches(lm_dls, tmp_path / 'a', prompts=prompts)
                == batches(lm_dls, ROWS, tok=tok, field=PAIR, prompts=prompts))


def test_preferences_and_several_turns_are_refused_with_the_right_call():
    def rows(*names): return [{name: f'{name} {i}' for name in names} for i in range(20)]

    preferences = 'prompt', 'chosen', 'rejected'
    with pytest.raises(ValueError, match='preference_dls'): lm_dls(rows(*preferences), field=preferences)
    with pytest.raises(ValueError, match='preference_dls'):
        pre_tokenize(rows(*preferences), TOK, field=preferences)
    for names in ('q1', 'a1', 'q2', 'a2'), ('question', 'answer 1', 'answer 2'):
        with pytest.raises(ValueError, match='chat_dls'): lm_dls(rows(*names), field=names)
        with pytest.raises(ValueError, match='chat_dls'): lm_dls(pre_tokenize(rows(*names), TOK, field=names))
    with pytest.raises(ValueError, match='chat_dls'): lm_dls(['q\na\nq\na'] * 9, sentences='lines', prompts=True)
    with pytest.raises(TypeError, match='chat_dls'):
        lm_dls([dict(messages=[dict(role='user', content='Hi')])] * 9, field='messages')
    alpaca = 'instruction', 'input', 'output'
    _, targets = lm_dls(rows(*alpaca), field=alpaca, valid=0, bs=1, shuffle=False, sort=False).one_batch()
    assert TOK.text(targets[0]) == 'output 0'


@pytest.mark.parametrize('make', [lm_dls, mlm_dls, bert_dls, t5_dls])
def test_stores_are_taken_as_folders_globs_lists_and_urls(tmp_path, make):
    tok, options = (TOK, dict(sentences='lines')) if make is bert_dls else (TOK.with_ends(False, True), {})
    bucket = f'memory://{uuid4().hex}'
    for root in tmp_path, bucket:
        pre_tokenize(TEXTS[:25], tok, f'{root}/all/a', **options)
        pre_tokenize(TEXTS[25:], tok, f'{root}/all/b', **options)
        pre_tokenize(TEXTS, tok, f'{root}/parts/', **options)
    expected = batches(make, pre_tokenize(TEXTS, tok, **options))
    for root in tmp_path, bucket:
        for source in f'{root}/all', f'{root}/all/*', [f'{root}/all/a', f'{root}/all/b'], f'{root}/parts/':
            assert batches(make, source) == expected, source


@pytest.mark.parametrize('make', [lm_dls, mlm_dls, t5_dls])
def test_bare_token_files_are_taken(tmp_path, make):
    ids = TOK.encode_batch(TEXTS).tokens
    ids.tofile(tmp_path / 'train.bin')
    np.save(tmp_path / 'tokens.npy', ids)
    expected = batches(make, Corpus(ids, [0, len(ids)], tok=TOK))
    assert batches(make, tmp_path / 'tokens.npy', tok=TOK) == expected
    assert batches(make, tmp_path / 'train.bin', tok=TOK, dtype='uint16') == expected
    with pytest.raises(ValueError, match='dtype'): make(tmp_path / 'train.bin')


@pytest.mark.parametrize('stored', [False, True])
def test_batches_name_the_kept_columns_of_the_rows_that_pass(tmp_path, stored):
    source = pre_tokenize(ROWS, TOK, tmp_path / 'a', keep=('id', 'score')) if stored else ROWS
    dls = lm_dls(source, 80, 4, layout='texts', keep='id', where=pc.field('score') > 2,
                 seed=0, drop_last=False)
    texts = {row['id']: row['text'] for row in ROWS if row['score'] > 2}
    named = []
    for loader in dls.train, dls.valid:
        for step, (inputs, _) in enumerate(loader):
            ids = loader.documents_at(step)['id'].tolist()
            assert [texts[name] for name in ids] == [TOK.text(row) for row in inputs]
            named += ids
    assert sorted(named) == sorted(texts)


@pytest.mark.parametrize(('column', 'valid'), [('is_valid', None), ('held', 'held')])
@pytest.mark.filterwarnings('ignore::fastdata.DataWarning')
def test_a_kept_column_can_hold_documents_out(tmp_path, column, valid):
    rows = [row | {column: row['score'] == 0} for row in ROWS]
    pre_tokenize(rows, TOK, tmp_path / 'a', keep=column)
    assert batches(lm_dls, tmp_path / 'a', valid=valid) == batches(lm_dls, rows, tok=TOK, valid=valid)


def test_rows_that_are_held_out_do_not_enter_a_store_silently(tmp_path):
    with pytest.raises(ValueError, match='holds out'):
        pre_tokenize([row | dict(split='test' if row['score'] else 'train') for row in ROWS], TOK, tmp_path / 'a')
