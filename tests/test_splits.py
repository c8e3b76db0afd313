"What is held out is never trained on, and what is trained on is what the user meant"
import gzip
import re
from concurrent.futures import Executor, Future
from copy import deepcopy
from io import StringIO

import datasets
import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch
from fastai.data.transforms import (
    ColSplitter,
    EndSplitter,
    FuncSplitter,
    GrandparentSplitter,
    IndexSplitter,
    RandomSplitter,
)
from fastai.text.all import get_text_files
from hypothesis import given
from hypothesis import strategies as st

import fastdata as fd
from fastdata.common.dealing import dealt
from fastdata.sources import validation
from fastdata.sources.paths import find_files, name_of
from fastdata.sources.splits import split_files

BYTES = fd.ByteTextTokenizer()
HEADS = {'.txt': '', '.conll': '', '.csv': 'text,label\n', '.tsv': 'src\ttrg\n'}
ROWS = {'.txt': '{0} {1}\n', '.conll': '{0}\tO\n{1}\tO\n\n', '.csv': '{0} {1},a\n',
        '.tsv': '{0} {1}\t{0}\n'}
MAKERS = {'.txt': fd.mlm_dls, '.conll': fd.tagging_dls, '.csv': fd.classification_dls,
          '.tsv': fd.translation_dls}
every_form = pytest.mark.parametrize('ext', MAKERS)


def write(folder, ext, **names):
    "For each word, a file of 20 different rows that have it"
    for word, name in names.items():
        path = folder / f'{name}{ext}'
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(HEADS[ext] + ''.join(ROWS[ext].format(word, i) for i in range(20)))


def words_in(ext, source, **options):
    "Which of the words A, B and C the training and the validation loaders serve"
    masking = dict(mask_prob=0., replace=(0, 0, 1)) if ext == '.txt' else {}
    dls = MAKERS[ext](source, tok=fd.VocabTokenizer().fit(['A B C']), **masking, **options)
    return [{word for x, *_ in dl for row in dls.tok.decode(x) for word in row.split()} & set('ABC')
            for dl in dls.loaders]


def touched(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f'{name}\n' * 9)
    return folder


# Files

@every_form
def test_every_reader_reads_a_folder_of_splits_as_its_splits(tmp_path, ext):
    write(tmp_path, ext, A='train', B='valid', C='test')
    (tmp_path / 'README.md').write_text('C ' * 999)
    assert words_in(ext, tmp_path) == [{'A'}, {'B'}]
    assert words_in(ext, tmp_path, valid=0.5) == [{'A'}, {'A'}]
    assert words_in(ext, tmp_path, valid=0) == [{'A'}, set()]
    assert words_in(ext, tmp_path, valid=tmp_path / f'test{ext}') == [{'A'}, {'C'}]
    assert words_in(ext, tmp_path, splits=False, valid=0) == [set('ABC'), set()]
    assert words_in(ext, tmp_path / f'test{ext}') == [{'C'}, {'C'}]


@every_form
def test_a_glob_or_a_list_over_the_splits_is_read_as_its_splits(tmp_path, ext):
    write(tmp_path, ext, A='train', B='valid', C='test')
    assert words_in(ext, f'{tmp_path}/*{ext}') == [{'A'}, {'B'}]
    assert words_in(ext, sorted(tmp_path.iterdir())) == [{'A'}, {'B'}]


@pytest.mark.parametrize('names', [
    'my.Train.01 my.Dev.02 my.Test.03', 'Training/part validation/part testing/part',
    'data/train-01-9f data/validation-01-c2 data/test-01-ab', 'eng.train eng.testa eng.testb',
    'train/part dev-clean test', 'TrainData EvalData TEST_DATA', 'en/train de/valid en/test',
    'train_set/train train_set/val train_set/test', 'trainset devset holdout',
    'newsTrain newsValid newsTest', 'train evaluation heldout', 'train newsdev2013 newstest2014',
    'train_small valid test', 'train devel held-out', 'train dev devtest', 'train val tst2013',
    'src-train src-val src-test', 'train-clean-100/a dev-clean/a test-other/a',
    'train validate tests', 'train dev unseen',
    'wnut17train emerging.dev emerging.test', 'train val test_2016_flickr'])
def test_the_names_that_data_sets_use_are_known(tmp_path, names):
    write(tmp_path, '.txt', **dict(zip('ABC', names.split())))
    assert words_in('.txt', tmp_path) == [{'A'}, {'B'}]
    with pytest.raises(ValueError, match='holds splits'): fd.pre_tokenize(tmp_path, BYTES)


@pytest.mark.parametrize('names', [
    'valid.txt test.txt', 'test.txt', 'test/a.txt', 'corpus.txt valid.txt test.txt',
    'data/train.txt data/valid.txt data/test.txt raw/all.txt',
    'training_data/train.txt training_data/test.txt notes.txt', 'corpus.txt heldout.txt',
    'night_train.txt blood_test.txt', 'corpus.txt wiki.test.txt', 'train_small.txt test_big.txt',
    'train/a.txt train/b.txt train/test.txt', 'dev/a.txt dev/b.txt user/how-to-train.txt'])
def test_where_names_do_not_decide_both_calls_are_shown(tmp_path, names):
    with pytest.raises(ValueError, match='To choose the files, pass .* pass splits=False'):
        fd.lm_dls(touched(tmp_path, names.split()), 8)
    with pytest.raises(ValueError, match='holds splits'): fd.pre_tokenize(tmp_path, BYTES)
    assert len(fd.pre_tokenize(tmp_path, BYTES, splits=False)) == 9 * len(names.split())


@pytest.mark.filterwarnings('ignore::fastdata.DataWarning')
@pytest.mark.parametrize('names', [
    ['night train.txt', 'blood test.txt'], ['train.txt', 'blood test.txt', 'a.txt'],
    ['docs/training.txt', 'dev-tools/index.txt', 'latest.txt', 'constraints.txt', 'TRAINERS.txt'],
    ['intro.md', 'test_plan.md', 'dev_notes.md'], ['license_plates.txt', 'notice.txt', 'a.txt']])
def test_ordinary_documents_are_all_trained_on(tmp_path, names):
    dls = fd.lm_dls(touched(tmp_path, names), 8, valid=0)
    assert set(dls.tok.decode(dls.train_ds.corpus.tokens).splitlines()) == set(names)


def test_a_document_with_a_split_word_in_its_name_is_pointed_out(tmp_path):
    with pytest.warns(fd.DataWarning, match='test_plan.md'):
        fd.lm_dls(touched(tmp_path, ['intro.md', 'test_plan.md']), 8)


STEPS = ['train', 'valid', 'test', 'heldout', 'data', 'raw', 'notes', 'a']


@given(st.sets(st.lists(st.sampled_from(STEPS), min_size=1, max_size=3).map('/'.join), min_size=1))
def test_in_any_tree_held_out_files_never_train_and_no_other_is_lost(tmp_path_factory, stems):
    folder = touched(tmp_path_factory.mktemp('tree'), [f'{stem}.txt' for stem in stems])
    try: train, _ = split_files(find_files(folder))
    except ValueError: return
    trained = {file.removeprefix(f'{folder}/').removesuffix('.txt') for file in train.files}
    held_out = {'valid', 'test', 'heldout'}
    assert trained == {stem for stem in stems if held_out.isdisjoint(stem.split('/'))}


def test_one_held_out_split_can_be_chosen_by_name(tmp_path):
    touched(tmp_path, ['test/test-0.txt', 'test/test-1.txt', 'train.txt'])
    for source in tmp_path / 'test', f'{tmp_path}/*/test-*', sorted(tmp_path.glob('test/*')):
        assert len(fd.pre_tokenize(source, BYTES)) == 18


@every_form
def test_files_named_as_valid_leave_the_source(tmp_path, ext):
    write(tmp_path, ext, A='one', B='train', C='later')
    assert words_in(ext, tmp_path, valid=tmp_path / f'later{ext}') == [{'A', 'B'}, {'C'}]


def test_valid_named_through_a_link_leaves_the_source(tmp_path):
    write(tmp_path / 'data', '.txt', A='one', B='later')
    (tmp_path / 'folder').symlink_to(tmp_path / 'data')
    (tmp_path / 'file.txt').symlink_to(tmp_path / 'data/later.txt')
    for valid in 'folder/later.txt', 'file.txt':
        assert words_in('.txt', tmp_path / 'data', valid=tmp_path / valid) == [{'A'}, {'B'}]


def test_a_compressed_copy_or_a_link_to_a_sibling_is_read_once(tmp_path):
    touched(tmp_path, ['a.txt', 'v2/b.txt'])
    (tmp_path / 'a.txt.gz').write_bytes(gzip.compress((tmp_path / 'a.txt').read_bytes()))
    (tmp_path / 'latest').symlink_to(tmp_path / 'v2')
    (tmp_path / 'v2/up').symlink_to(tmp_path)
    with pytest.warns(fd.DataWarning, match='2 links'):
        assert len(fd.pre_tokenize(tmp_path, BYTES)) == 18


def test_a_link_from_training_to_the_test_files_is_not_trained_on(tmp_path):
    write(tmp_path, '.txt', A='train/a', B='valid/b', C='test/c')
    (tmp_path / 'train/more').symlink_to(tmp_path / 'test')
    assert words_in('.txt', tmp_path) == [{'A'}, {'B'}]


def test_a_training_file_that_is_the_test_file_is_refused(tmp_path):
    (touched(tmp_path, ['test.txt']) / 'train.txt').symlink_to(tmp_path / 'test.txt')
    with pytest.raises(ValueError, match='are the same files'): fd.lm_dls(tmp_path, 8)


def test_classes_under_split_folders_stay_the_classes_without_splits(tmp_path):
    reviews(tmp_path, 'train/pos', 'train/neg', 'test/pos')
    assert facts(fd.classification_dls(tmp_path, splits=False)) == (['neg', 'pos'], 8, 1)


def test_files_about_the_data_are_not_data(tmp_path):
    about = ['README', 'README.md', 'LICENSE-MIT', 'licence.txt', 'a/COPYING', 'CITATION.cff']
    assert list(map(name_of, find_files(touched(tmp_path, [*about, 'a/b.txt'])).files)) == ['b.txt']
    assert len(fd.pre_tokenize(tmp_path / 'README', BYTES)) == 9


def test_a_script_beside_split_tables_is_left_out_and_counted(tmp_path):
    write(tmp_path, '.csv', A='train', B='val', C='sample_submission')
    touched(tmp_path, ['prepare.py'])
    with pytest.warns(fd.DataWarning, match='prepare.py'):
        assert words_in('.csv', tmp_path) == [{'A'}, {'B'}]


def test_stores_beside_the_splits_are_not_read_as_text(tmp_path):
    write(tmp_path, '.txt', A='train', B='valid')
    fd.pre_tokenize(['C'], BYTES, tmp_path / 'train')
    assert words_in('.txt', tmp_path) == [{'A'}, {'B'}]


def test_the_rule_holds_for_stores_too(tmp_path):
    for word, name in zip('ABC', ['train', 'valid', 'test']):
        fd.pre_tokenize([word * 99], BYTES, tmp_path / name)
    dls = fd.lm_dls(f'{tmp_path}/*.bin', 8)
    assert [set(BYTES.decode(dl.dataset.corpus.tokens)) for dl in dls.loaders] == [{'A'}, {'B'}]


def test_parallel_files_follow_the_rule(tmp_path):
    for ext in '.en', '.de':
        names = dict(A='train.tok', B='newsdev2013', C='newstest2014')
        touched(tmp_path, [name + ext for name in names.values()])
    dls = fd.translation_dls(tmp_path, ('.en', '.de'), tok=BYTES)
    assert [BYTES.decode(dl.dataset[0][0]) for dl in dls.loaders] == [
        'train.tok.en',
        'newsdev2013.en',
    ]
    assert len(fd.translation_dls(tmp_path, ('.en', '.de'), splits=False, valid=0).train_ds) == 27


# Folders of classes

def reviews(root, *folders):
    for folder in folders:
        (root / folder).mkdir(parents=True)
        for i in range(3): (root / folder / f'{i}.txt').write_text(f'{folder}\nnumber {i}\nlines')


def facts(dls): return dls.classes, len(dls.train_ds), len(dls.valid_ds)


def test_folders_of_classes_in_the_layout_of_imdb(tmp_path):
    reviews(tmp_path, 'Train/pos', 'Train/neg', 'Train/unsup', 'Test/pos', 'Test/neg')
    touched(tmp_path, ['Train/labeledBow.feat', 'imdb.vocab', 'README', 'Train/pos/README'])
    with pytest.warns(fd.DataWarning, match='files in no folder of a class'):
        alone = fd.classification_dls(tmp_path)
        dls = fd.classification_dls(tmp_path, valid=tmp_path / 'Test')
    assert facts(alone) == (['neg', 'pos'], 5, 1)
    assert facts(dls) == (['neg', 'pos'], 6, 6)
    files = get_text_files(tmp_path / 'Test').sorted()
    for items, y in [(files[2:5], [0, 1, 1]), (list(files[3:]), [1] * 3),
                     (f'{tmp_path}/Test/*/0.txt', [0, 1]), (files[0], [0])]:
        assert len(dls.test_dl(items).dataset) == len(y)
        assert dls.test_dl(items, with_labels=True).one_batch()[-1].tolist() == y


@pytest.mark.parametrize(('folders', 'sizes'), [
    ('all/pos all/neg', (5, 1)), ('pos/2020 pos/2021 neg/2020', (8, 1)),
    ('train/pos train/neg', (5, 1)), ('train/pos/a train/neg/a valid/pos/a valid/pos/b', (6, 6)),
    ('pos/train_set neg/train_set pos/test_set', (5, 1)),
    ('set/train/pos set/train/neg set/dev/pos', (6, 3)),
    ('pos/train neg/train pos/valid neg/valid pos/test', (6, 6))])
def test_classes_are_found_wherever_their_folders_lie(tmp_path, folders, sizes):
    reviews(tmp_path, *folders.split())
    assert facts(fd.classification_dls(tmp_path)) == (['neg', 'pos'], *sizes)
    if 'train' in folders and '/a' not in folders:
        assert facts(fd.classification_dls(f'{tmp_path}/**/*.txt')) == (['neg', 'pos'], *sizes)


def test_classes_may_be_called_train_and_test(tmp_path):
    reviews(tmp_path, 'train', 'bus', 'car', 'test')
    assert facts(fd.classification_dls(tmp_path)) == (['bus', 'car', 'test', 'train'], 11, 1)


def test_a_test_folder_beside_the_classes_is_asked_about(tmp_path):
    reviews(tmp_path, 'pos', 'neg', 'test')
    with pytest.raises(ValueError, match='named as held out'): fd.classification_dls(tmp_path)


def test_splits_that_name_their_class_are_not_one_class(tmp_path):
    reviews(tmp_path, 'train_pos', 'train_neg', 'test_pos')
    assert fd.classification_dls(tmp_path).classes == ['train_neg', 'train_pos']


@pytest.mark.parametrize('folders', ['pos/train/2019 neg/train/2020 pos/test/2019',
                                     'train/pos train/neg later/pos'])
def test_folders_both_above_and_below_the_splits_are_asked_about(tmp_path, folders):
    reviews(tmp_path, *folders.split())
    with pytest.raises(ValueError, match='above or below'): fd.classification_dls(tmp_path)


def test_several_files_are_a_text_each_whatever_was_trained_on(tmp_path):
    reviews(tmp_path, 'new')
    dls = fd.classification_dls((['good', 'bad'] * 9, ['pos', 'neg'] * 9))
    assert len(dls.test_dl(sorted(tmp_path.glob('new/*'))).dataset) == 3


def test_a_validation_folder_among_the_classes_is_no_class(tmp_path):
    reviews(tmp_path, 'pos', 'neg', 'later/pos')
    dls = fd.classification_dls(tmp_path, valid=tmp_path / 'later')
    assert facts(dls) == (['neg', 'pos'], 6, 3)


def test_a_splitter_sees_the_paths_of_a_folder_of_classes(tmp_path):
    reviews(tmp_path, 'old/pos', 'old/neg', 'new/pos')
    dls = fd.classification_dls(get_text_files(tmp_path), valid=GrandparentSplitter('old', 'new'))
    assert facts(dls) == (['neg', 'pos'], 6, 3)


# Rows

N = 20
HELD = [3, 4, 17]
MASK = np.isin(np.arange(N), HELD)


def table(**columns):
    texts = [f'r{i}' for i in range(N)]
    return pd.DataFrame(dict(text=texts, label='a', src=texts, trg='b', words=[[t] for t in texts],
                             tags=[['O']] * N) | columns)


def language_model(source, tok, **options):
    return fd.lm_dls(source, 8, tok=tok, layout='texts', **options)


def rows_in(make, source, **options):
    "The numbers of the rows that each loader has"
    dls = make(source, tok=BYTES, **options)
    return [sorted(int(BYTES.decode(x)[1:]) for x, *_ in dl.dataset) for dl in dls.loaders]


def rest(*held): return [i for i in range(N) if i not in held]


every_maker = pytest.mark.parametrize(
    'make', [fd.classification_dls, fd.translation_dls, fd.tagging_dls, language_model])


@every_maker
@pytest.mark.parametrize('valid', [
    'fold', MASK, MASK.tolist(), pd.Series(MASK), torch.tensor(MASK), HELD, np.array(HELD),
    [17, 4, 3, 3], torch.tensor(HELD), pa.array(HELD), IndexSplitter(HELD), ColSplitter('fold')],
    ids=lambda valid: type(valid).__name__)
def test_valid_names_rows_in_many_ways(make, valid):
    assert rows_in(make, table(fold=MASK), valid=valid) == [rest(*HELD), HELD]


@every_maker
def test_valid_0_trains_on_everything(make):
    assert rows_in(make, table(), valid=0) == [rest(), []]


@pytest.mark.parametrize('column', [dict(is_valid=MASK), {'Is valid': MASK.astype(int)},
                                    dict(Split=np.where(MASK, 'validation', 'train'))])
def test_a_column_of_marks_is_honoured_in_any_table(tmp_path, column):
    frame = table(**column)
    frame.to_csv(tmp_path / 'a.csv')
    frame.to_parquet(tmp_path / 'a.parquet')
    frame.to_json(tmp_path / 'a.jsonl', orient='records', lines=True)
    for make in fd.classification_dls, fd.translation_dls, fd.tagging_dls, language_model:
        for source in frame, *tmp_path.iterdir(), datasets.Dataset.from_pandas(frame):
            assert rows_in(make, source) == [rest(*HELD), HELD]
    records = iter(frame.to_dict('records'))
    assert rows_in(language_model, records) == [rest(*HELD), HELD]


def test_a_splitter_sees_the_typed_columns_of_a_file(tmp_path):
    table(fold=MASK, note=None).to_csv(tmp_path / 'a.csv', index=False)
    valid = ColSplitter('fold')
    assert rows_in(fd.classification_dls, tmp_path / 'a.csv', valid=valid) == [rest(*HELD), HELD]


def test_splitters_work_on_plain_texts():
    texts = list(table().text)
    assert rows_in(language_model, texts, valid=FuncSplitter('r7'.__eq__)) == [rest(7), [7]]
    assert rows_in(language_model, texts, valid=EndSplitter(0.1)) == [rest(18, 19), [18, 19]]
    _, chosen = RandomSplitter(seed=1)(texts)
    assert rows_in(language_model, texts, valid=RandomSplitter(seed=1))[1] == sorted(chosen)


def test_row_numbers_count_the_lines_of_a_text_file(tmp_path):
    (tmp_path / 'a.txt').write_text('\n'.join(table().text))
    dls = fd.lm_dls(tmp_path / 'a.txt', 4, valid=HELD)
    assert dls.tok.decode(dls.valid_ds.corpus.tokens).split() == ['r3', 'r4', 'r17']


@every_maker
def test_rows_marked_for_testing_enter_neither_side(make):
    frame = table(split=['test'] * 2 + ['dev'] * 3 + ['train'] * 15)
    with pytest.warns(fd.DataWarning, match='rows are on neither side'):
        assert rows_in(make, frame) == [rest(0, 1, 2, 3, 4), [2, 3, 4]]
        assert sorted(sum(rows_in(make, frame, valid=0.2), [])) == rest(0, 1, 2, 3, 4)
        assert rows_in(make, frame, valid=frame[:1]) == [rest(0, 1, 2, 3, 4), [0]]
    assert rows_in(make, frame, valid=0, splits=False) == [rest(), []]


@pytest.mark.parametrize('column', [dict(split='test'), dict(split=['a', 'b'] * 10)])
def test_a_split_column_that_says_nothing_is_ignored(column):
    assert rows_in(fd.classification_dls, table(**column)) == rows_in(
        fd.classification_dls, table()
    )


def test_a_column_of_labels_is_not_taken_for_marks():
    assert len(fd.classification_dls(table(is_valid=MASK), label='is_valid').valid_ds) == 2


def test_marks_still_name_the_right_pairs_after_blank_ones_are_dropped():
    frame = table(is_valid=MASK, trg=[' '] + ['b'] * 19)
    with pytest.warns(fd.DataWarning, match='blank side'):
        assert rows_in(fd.translation_dls, frame) == [rest(0, *HELD), HELD]


def test_marks_hold_for_a_frame_that_is_tokenized():
    frame = fd.read_and_prepare_data(list(table().text), tok=BYTES).assign(is_valid=MASK, label=0)
    for source in frame, frame.drop(columns='text'):
        assert rows_in(fd.classification_dls, source) == [rest(*HELD), HELD]


@pytest.mark.parametrize(('valid', 'message'), [
    (MASK[1:], 'mask of 19 rows'), ([20], 'names row 20'), (MASK.astype(int), 'make them booleans'),
    ([], 'chooses no rows'), (list(range(N)), 'All 20 rows'), (-1, 'not -1'), (True, 'not True'),
    ('flod', 'neither a file nor a column'), ('text', "holds 'r0'")])
def test_a_mistaken_valid_is_refused(valid, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        fd.classification_dls(table(), valid=valid)


# Random shares

@every_maker
def test_a_doubled_table_keeps_equal_texts_on_one_side(make):
    options = dict(prompts=True, field=('text', 'trg')) if make is language_model else {}
    dls = make(pd.concat([table(), table()]), tok=BYTES, valid=0.2, **options)
    train, valid = [[BYTES.decode(x) for x, *_ in dl.dataset] for dl in dls.loaders]
    assert (len(train), len(valid)) == (32, 8)
    assert set(train).isdisjoint(valid)


@given(st.lists(st.integers(0, 30), min_size=10).filter(lambda texts: len(set(texts)) > 1),
       st.sampled_from([0.1, 0.5, 1, 4]), st.integers(0, 9))
def test_a_random_share_parts_the_rows_and_no_group_of_equal_texts(texts, share, seed):
    train, valid = validation.random_rows(pa.array(texts), share, seed)
    assert sorted([*train, *valid]) == list(range(len(texts)))
    assert min(len(train), len(valid)) > 0
    assert {texts[i] for i in train}.isdisjoint(texts[i] for i in valid)


@pytest.mark.parametrize('seed', [None, 5])
def test_texts_with_no_repeats_are_dealt_by_their_number_alone(seed):
    expected = [rows.tolist() for rows in dealt(0.1, N, seed or 0)]
    assert rows_in(fd.classification_dls, table(), seed=seed) == expected


def test_the_default_share_is_capped_and_a_given_one_is_not(monkeypatch):
    monkeypatch.setattr(validation, 'DEFAULT_TOKENS', 1000)
    texts = [f'{i:0100}' for i in range(1000)]
    assert 900 <= fd.lm_dls(texts, 8).valid_ds.corpus.n_tokens <= 1100
    assert len(fd.classification_dls(texts, BYTES, label=[0] * 1000).valid_ds) in (9, 10)
    assert len(fd.classification_dls(texts, BYTES, label=[0] * 1000, valid=0.1).valid_ds) == 100


def test_a_missing_label_is_named_by_its_row_in_the_source():
    with pytest.raises(ValueError, match='Row 20 has no label'):
        fd.classification_dls((list(map(str, range(21))), ['a', 'b'] * 10 + ['#N/A']))


def test_a_frame_whose_text_was_cleaned_is_not_trained_on_as_it_was():
    df = fd.read_and_prepare_data(['Ann is here', 'so is Bob'] * 20).assign(label=[0, 1] * 20)
    assert fd.lm_dls(df[::-1], 8).tok is df.tokenized.array.corpus.tok
    assert fd.classification_dls(df).tok is df.tokenized.array.corpus.tok
    df['text'] = df.text.str.replace('Ann', 'Eve')
    for make in fd.lm_dls, fd.classification_dls:
        with pytest.raises(ValueError, match='disagree'): make(df)
    for source, name in (df.text, 'Eve'), (df.tokenized, 'Ann'):
        dls = fd.lm_dls(source, 8)
        assert dls.tok.decode(dls.train_ds[0][0]).startswith(name)


def tokens_named(source):
    found = find_files(source)
    assert found.stores
    return [None if side is None else [name_of(file) for file in side.files]
            for side in split_files(found)]


@pytest.mark.parametrize('protocol', ['', 'memory://'])
def test_the_rule_holds_for_folders_of_parts_wherever_they_lie(tmp_path, protocol):
    for name in 'train/part-0', 'train/part-1', 'dev/part-0', 'test':
        fd.pre_tokenize([name], BYTES, tmp_path / name)
    for name in 'train', 'dev':
        (tmp_path / name / 'manifest.json').write_text('{"format": "fastdata-parts"}')
    if protocol: fsspec.filesystem('memory').put(str(tmp_path), str(tmp_path), recursive=True)
    root = f'{protocol}{tmp_path}'
    assert tokens_named(root) == [['train'], ['dev']]
    assert tokens_named([f'{root}/train', f'{root}/dev', f'{root}/test']) == [['train'], ['dev']]
    assert tokens_named(f'{root}/train/*.bin') == [['part-0', 'part-1'], None]
    assert tokens_named(f'{root}/dev') == [['dev'], None]
    for name in 'test', 'test.bin', 'test.idx':
        assert tokens_named(f'{root}/{name}') == [['test'], None]


@pytest.mark.parametrize('ext', ['.npy', '.bin'])
def test_the_rule_holds_for_files_of_bare_tokens(tmp_path, ext):
    for token, split in enumerate(['train', 'val', 'test']):
        path = tmp_path / f'fineweb_{split}_000001{ext}'
        tokens = np.full(40, token, np.uint16)
        header = np.pad(np.array([20240520, 1, len(tokens)], np.int32), (0, 253))
        if ext == '.npy': np.save(path, tokens)
        else: path.write_bytes(header.tobytes() + tokens.tobytes())
    dls = fd.lm_dls(tmp_path, 4, bs=2)
    assert [{token for _, y in dl for token in y[y >= 0].tolist()}
            for dl in dls.loaders] == [{0}, {1}]


def test_a_list_of_globs_follows_the_rule_in_the_folders_that_they_match(tmp_path):
    write(tmp_path, '.txt', A='train/a', B='valid/a', C='test/b')
    assert words_in('.txt', [f'{tmp_path}/*/a.txt', f'{tmp_path}/*/b.txt']) == [{'A'}, {'B'}]


# Tables with held-out rows, on their way to being tokens

SPLIT_TABLE = pd.DataFrame({'text': ['A' * 40] * 3 + ['B' * 40, 'C' * 40], 'score': 5,
                            'Split': ['train'] * 3 + ['dev', 'test']})


def saved(table, path):
    if path.suffix == '.csv': table.to_csv(path, index=False)
    elif path.suffix == '.parquet': table.to_parquet(path)
    else: table.to_json(path, orient='records', lines=path.suffix == '.jsonl')
    return path


def letters_in(dls):
    return [set(BYTES.decode(np.concatenate([x.flatten() for x, *_ in dl]))) & set('ABC')
            for dl in dls.loaders]


@pytest.mark.parametrize('make', [
    lambda _: SPLIT_TABLE,
    lambda _: iter(SPLIT_TABLE.to_dict('records')),
    lambda _: (SPLIT_TABLE[i:i + 1] for i in range(5)),
    lambda _: datasets.Dataset.from_pandas(SPLIT_TABLE).to_iterable_dataset(),
    lambda folder: saved(SPLIT_TABLE, folder / 'a.csv'),
    lambda folder: saved(SPLIT_TABLE, folder / 'a.json'),
    lambda folder: saved(SPLIT_TABLE, folder / 'a.parquet'),
    lambda folder: [saved(SPLIT_TABLE[i:i + 1], folder / f'{i}.jsonl') for i in range(5)],
])
def test_held_out_rows_never_reach_a_corpus_unasked(tmp_path, make):
    store = tmp_path / 'store'
    for options in {}, dict(out=store), dict(out=f'{store}s/'), dict(where=pc.field('score') > 3):
        with pytest.raises(ValueError, match="'Split' holds out some"):
            fd.pre_tokenize(make(tmp_path), BYTES, **options)
    with pytest.raises(ValueError, match="'Split' holds out some"):
        fd.read_and_prepare_data(make(tmp_path))
    with pytest.raises(FileNotFoundError): fd.Corpus.open(store)

    training = fd.pre_tokenize(make(tmp_path), BYTES, where=pc.field('Split') == 'train')
    assert BYTES.decode(training.tokens) == 'A' * 120
    assert len(fd.pre_tokenize(make(tmp_path), BYTES, store, splits=False)) == 5
    with pytest.raises(ValueError, match='holds out'): fd.pre_tokenize(make(tmp_path), BYTES, store)


class Apart(Executor):
    "Workers that share no state with the caller, or with one another"
    def submit(self, function, /, *args):
        future = Future()
        future.set_result(deepcopy(function)(*deepcopy(args)))
        return future


@pytest.mark.parametrize('name', ['a', 'z'])
@pytest.mark.parametrize('executor', [None, Apart()])
def test_a_held_out_file_cannot_join_a_growing_corpus(tmp_path, name, executor):
    def update(): return fd.pre_tokenize(f'{tmp_path}/*.csv', BYTES, f'{tmp_path}/out/', executor=executor)

    saved(SPLIT_TABLE[:3], tmp_path / 'm.csv')
    assert len(update()) == 3
    saved(SPLIT_TABLE[4:], tmp_path / f'{name}.csv')
    with pytest.raises(ValueError, match='holds out'): update()


@pytest.mark.parametrize('marks', [['test', 'test'], ['north', 'south'], ['train', None]])
def test_a_column_that_holds_nothing_out_of_the_rest_is_no_obstacle(marks):
    assert len(fd.pre_tokenize(pd.DataFrame({'text': ['a', 'b'], 'split': marks}), BYTES)) == 2


@pytest.mark.filterwarnings('ignore::fastdata.DataWarning')
def test_a_kept_column_of_marks_is_honoured(tmp_path):
    store = tmp_path / 'store'
    fd.pre_tokenize(SPLIT_TABLE, BYTES, store, keep='Split')
    frame = fd.read_and_prepare_data(SPLIT_TABLE, keep='Split')
    for dls in (fd.lm_dls(store, 8, bs=2), fd.lm_dls(frame, 8, bs=2),
                fd.classification_dls(store, label=[0, 1, 0, 1, 0], bs=2)):
        assert letters_in(dls) == [{'A'}, {'B'}]


@pytest.mark.filterwarnings('ignore::fastdata.DataWarning')
def test_marks_are_honoured_in_conversations(tmp_path):
    table = SPLIT_TABLE.rename(columns={'text': 'completion'}).assign(prompt='say')
    path = saved(table, tmp_path / 'a.csv')
    options = dict(chat=True, template=False)
    with pytest.raises(ValueError, match='holds out'): fd.pre_tokenize(path, BYTES, **options)
    kept = fd.pre_tokenize(path, BYTES, keep='Split', **options)
    for dls in fd.chat_dls(path, BYTES, 99, template=False), fd.chat_dls(kept, BYTES, 99):
        assert letters_in(dls) == [{'A'}, {'B'}]


@pytest.mark.parametrize('names', [
    ['train', 'valid'], ['corpus', 'test'], ['valid', 'test'], ['train/a', 'newstest2014/a'],
    ['wiki.train', 'wiki.test'], ['notes', 'blood_test'], ['night train', 'blood test'],
    ['train', 'latest'], ['train-0', 'train-1']])
def test_stores_are_opened_by_the_rule_that_text_is_read_by(tmp_path, names):
    def count(read, source):
        try: return len(read(source))
        except ValueError as e: return len(read(re.search(r"pass \w+='(.*?)'", str(e))[1])), 'asked'

    def read_text(source): return fd.pre_tokenize(source, BYTES)

    touched(tmp_path / 'text', [f'{name}.txt' for name in names])
    one_file = read_text(tmp_path / 'text' / f'{names[0]}.txt')
    for name in names: one_file.save(tmp_path / 'tokens' / name)
    expected = count(read_text, tmp_path / 'text')
    folder = tmp_path / 'tokens'
    for where in folder, f'{folder}/*':
        assert count(fd.Corpus.open, where) == expected
        everything = fd.Corpus.open(where, splits=False)
        assert len(deepcopy(everything)) == 2 * len(one_file)
        assert fd.lm_dls(where, 4, splits=False, valid=0).train_ds.corpus.n_tokens >= everything.n_tokens


@pytest.mark.filterwarnings('error::fastdata.DataWarning')
def test_a_store_that_is_named_alone_opens_with_no_word(tmp_path):
    BYTES.encode_batch(['a']).save(tmp_path / 'test_plan')
    assert len(fd.Corpus.open(tmp_path / 'test_plan.bin')) == 1


def test_a_list_of_urls_and_paths_follows_the_rule(tmp_path_factory):
    folder = tmp_path_factory.mktemp('here')
    write(folder, '.txt', A='a', B='dev')
    fsspec.filesystem('memory').put(str(folder / 'a.txt'), '/mixed/train.txt')
    files = split_files(find_files(['memory://mixed/train.txt', folder / 'dev.txt']))
    assert [[name_of(file) for file in found.files] for found in files] == [['train.txt'], ['dev.txt']]


@pytest.mark.filterwarnings('ignore::fastdata.DataWarning')
def test_marks_are_honoured_in_lines_of_json():
    table = SPLIT_TABLE.assign(prompt='say', completion=SPLIT_TABLE.text, label=[0, 1, 0, 1, 0])
    lines = table.to_json(orient='records', lines=True)
    for dls in (fd.lm_dls(lines.splitlines(), 8, bs=2, format='jsonl'),
                fd.lm_dls(StringIO(lines), 8, bs=2, format='jsonl'),
                fd.classification_dls(StringIO(lines), BYTES, bs=2, format='jsonl'),
                fd.chat_dls(StringIO(lines), BYTES, 99, template=False)):
        assert letters_in(dls) == [{'A'}, {'B'}]
