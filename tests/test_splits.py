"What is held out is never trained on, and what is trained on is what the user meant"
from pathlib import Path

import pytest
from fastai.text.all import get_text_files

import fastdata as fd

FORMS = {'.txt': (fd.mlm_dls, '', '{0} {0}\n'), '.conll': (fd.tagging_dls, '', '{0}\tO\n\n'),
         '.csv': (fd.classification_dls, 'text,label\n', '{0},a\n'), '.tsv': (fd.translation_dls, 'src\ttrg\n',
                                                                              '{0}\t{0}\n')}
every_form = pytest.mark.parametrize('ext', FORMS)


def write(folder, ext, **contents):
    for word, name in contents.items():
        (path := folder / f'{name}{ext}').parent.mkdir(parents=True, exist_ok=True)
        path.write_text(FORMS[ext][1] + FORMS[ext][2].format(word) * 20)


def words_in(ext, source, **options):
    "The words that the training and the validation loaders serve"
    masking = dict(mask_prob=0., replace=(0, 0, 1)) if ext == '.txt' else {}
    dls = FORMS[ext][0](source, tok=fd.VocabTokenizer().fit(['A B C']), **masking, **options)
    return [{word for x, *_ in dl for row in dls.tok.decode(x) for word in row.split()} for dl in dls.loaders]


@every_form
@pytest.mark.parametrize('names', [('train', 'valid', 'test'), ('my.Train.01', 'my.Dev.02', 'my.Test.03'),
                                   ('Training/part', 'validation/part', 'testing/part'),
                                   ('data/train-01-9f', 'data/validation-01-c2', 'data/test-01-ab'),
                                   ('eng.train', 'eng.testa', 'eng.testb'), ('train/part', 'dev-clean', 'test'),
                                   ('TrainData', 'EvalData', 'TEST_DATA'), ('en/train', 'de/valid', 'en/test'),
                                   ('train_set/train', 'train_set/val', 'train_set/test'),
                                   ('trainset', 'devset', 'holdout'), ('newsTrain', 'newsValid', 'newsTest')])
def test_a_folder_of_splits_is_read_as_its_splits(tmp_path, ext, names):
    write(tmp_path, ext, **dict(zip('ABC', names)))
    (tmp_path / 'README.md').write_text('About ' * 999)
    assert words_in(ext, tmp_path) == [{'A'}, {'B'}] and words_in(ext, tmp_path, valid=0.5) == [{'A'}, {'A'}]
    assert words_in(ext, tmp_path, valid=tmp_path / f'{names[2]}{ext}') == [{'A'}, {'C'}]
    assert set.union(*words_in(ext, f'{tmp_path}/**/*{ext}')) == set('ABC')
    with pytest.raises(ValueError, match='holds splits'): fd.pre_tokenize(tmp_path, fd.ByteTextTokenizer())


@pytest.mark.parametrize('names', [
    'docs/training dev-tools/index latest constraints TRAINERS', 'dev/a dev/b dev/c dev/d dev/e user/how-to-train',
    'pkg/model pkg/train pkg/data tests/test_model tests/test_data', 'training/a training/b policies/a test_plan'])
def test_documents_that_happen_to_be_named_like_splits_are_documents(tmp_path, names):
    for name in names.split(): write(tmp_path, '.txt', A=name)
    dls = fd.lm_dls(tmp_path, 8, eos=False)
    assert dls.train_ds.corpus.n_tokens + dls.valid_ds.corpus.n_tokens == 80 * len(names.split())


def test_splits_that_are_little_of_their_folder_are_asked_about(tmp_path):
    for name in 'train', 'test', *'abcdefghi': write(tmp_path, '.txt', A=name)
    with pytest.raises(ValueError, match='little of its folder'): fd.lm_dls(tmp_path, 8)
    assert fd.lm_dls(f'{tmp_path}/*', 8).train_ds.corpus.n_docs == 10


def test_stores_beside_the_splits_are_not_read_as_text(tmp_path):
    write(tmp_path, '.txt', A='train', B='valid')
    fd.pre_tokenize(['C'], fd.ByteTextTokenizer(), tmp_path / 'train')
    assert words_in('.txt', tmp_path) == [{'A'}, {'B'}]


@every_form
def test_files_named_as_valid_leave_the_source(tmp_path, ext):
    write(tmp_path, ext, A='one', B='train', C='later')
    assert words_in(ext, tmp_path, valid=tmp_path / f'later{ext}') == [{'A', 'B'}, {'C'}]


def reviews(root, *folders):
    for folder in folders:
        (root / folder).mkdir(parents=True)
        for i in range(3): (root / folder / f'{i}.txt').write_text(f'{Path(folder).name}\nin three\nlines')


def test_folders_of_classes_in_the_layout_of_imdb(tmp_path):
    reviews(tmp_path, 'Train/pos', 'Train/neg', 'Train/unsup', 'Test/pos', 'Test/neg')
    (tmp_path / 'Train' / 'labeledBow.feat').write_text('1 2:3')
    with pytest.warns(fd.DataWarning, match='4 files in no folder of a class'):
        alone, dls = (fd.classification_dls(tmp_path, valid=o) for o in (None, tmp_path / 'Test'))
    assert [(o.classes, len(o.train_ds), len(o.valid_ds)) for o in (alone, dls)] == [
        (['neg', 'pos'], 5, 1), (['neg', 'pos'], 6, 6)]
    files = get_text_files(tmp_path / 'Test').sorted()
    for items, y in (files[2:5], [0, 1, 1]), (list(files[3:]), [1] * 3), (f'{tmp_path}/Test/*/0.txt',
                                                                          [0, 1]), (files[0], [0]):
        assert len(dls.test_dl(items).dataset) == len(y)
        assert dls.test_dl(items, with_labels=True).one_batch()[-1].tolist() == y


@pytest.mark.parametrize(('folders', 'sizes'), [
    ('all/pos all/neg', (5, 1)), ('pos/2020 pos/2021 neg/2020', (8, 1)), ('train/pos train/neg', (5, 1)),
    ('train/pos train/neg later/pos tmp', (5, 1)), ('train/pos/a train/neg/a valid/pos/a valid/pos/b', (6, 6)),
    ('pos/train_set neg/train_set pos/test_set', (5, 1)),
    ('set/train/pos set/train/neg set/dev/pos', (6, 3)), ('pos/train neg/train pos/valid neg/valid pos/test', (6, 6))])
def test_classes_are_found_wherever_their_folders_lie(tmp_path, folders, sizes):
    reviews(tmp_path, *folders.split())
    dls = fd.classification_dls(tmp_path)
    assert (dls.classes, (len(dls.train_ds), len(dls.valid_ds))) == (['neg', 'pos'], sizes)


def test_splits_that_name_their_class_are_not_one_class(tmp_path):
    reviews(tmp_path, 'train_pos', 'train_neg', 'test_pos')
    assert fd.classification_dls(tmp_path).classes == ['train_neg', 'train_pos']


def test_folders_both_above_and_below_the_splits_are_asked_about(tmp_path):
    reviews(tmp_path, 'pos/train/2019', 'neg/train/2020', 'pos/test/2019')
    with pytest.raises(ValueError, match='above or below'): fd.classification_dls(tmp_path)


def test_several_files_are_a_text_each_whatever_was_trained_on(tmp_path):
    reviews(tmp_path, 'new')
    dls = fd.classification_dls((['good', 'bad'] * 9, ['pos', 'neg'] * 9))
    assert len(dls.test_dl(sorted(tmp_path.glob('new/*'))).dataset) == 3


def test_a_validation_folder_among_the_classes_is_refused(tmp_path):
    reviews(tmp_path, 'pos', 'neg', 'later/pos')
    with pytest.raises(ValueError, match='lies inside'): fd.classification_dls(tmp_path, valid=tmp_path / 'later')


def test_a_missing_label_is_named_by_its_row_in_the_source():
    with pytest.raises(ValueError, match='Row 20 has no label'):
        fd.classification_dls((['text'] * 21, ['a', 'b'] * 10 + ['#N/A']))


def test_a_frame_whose_text_was_cleaned_is_not_trained_on_as_it_was():
    df = fd.read_and_prepare_data(['Ann is here', 'so is Bob'] * 20).assign(label=[0, 1] * 20)
    assert fd.lm_dls(df[::-1], 8).tok is fd.classification_dls(df).tok is df.tokenized.array.corpus.tok
    df['text'] = df.text.str.replace('Ann', 'Eve')
    for make in fd.lm_dls, fd.classification_dls:
        with pytest.raises(ValueError, match='disagree'): make(df)
    firsts = [(dls := fd.lm_dls(o, 8)).tok.decode(dls.train_ds[0][0])[:3] for o in (df.text, df.tokenized)]
    assert firsts == ['Eve', 'Ann']


def test_tables_in_the_wrong_place_are_named_as_such(tmp_path):
    for name, make, message in [('a.xlsx', fd.classification_dls, 'workbook'), ('a.csv', fd.tagging_dls, 'not a CoNLL'),
                                ('a.jsonl.gz', fd.tagging_dls, 'not a CoNLL'), ('a.csv.zip', fd.lm_dls, 'archive')]:
        (tmp_path / name).write_text('words,tags\n')
        with pytest.raises(ValueError, match=message): make(tmp_path / name)
