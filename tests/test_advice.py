"Whatever an error of the readers says to do, works"
import ast
import gzip
import io
import json
import re
import zipfile
from pathlib import Path

import datasets
import pandas as pd
import pytest

import fastdata as fd
from fastdata.sources.core import Reading, Source
from fastdata.sources.selection import Selection
from fastdata.sources.whole_records import records_of

BYTES = fd.ByteTextTokenizer()
SMS = 'ham\tSee you at six\nspam\t"Free" entry, reply now\nham\tOn my way\n'
LINES = 'some words here\n' * 9


def texts(source, **options):
    return [BYTES.decode(ids) for ids in fd.pre_tokenize(source, BYTES, **options)]


def trained(source, valid=None, **options):
    "The words that a language model is trained on"
    dls = fd.lm_dls(source, 4, eos=False, valid=valid or 0, **options)
    return sorted(set(dls.tok.decode(dls.train_ds.corpus.tokens).split()))


def labeled(source, valid=0, **options):
    dls = fd.classification_dls(source, BYTES, valid=valid, **options)
    return [(BYTES.decode(x), dls.classes[y]) for x, _, y in dls.train_ds]


def tagged(source, **options):
    task = fd.tagging_dls(source, BYTES, valid=0, **options).train_ds
    return [BYTES.decode(x).strip() for x, *_ in task]


def paired(source, path=None, **options):
    task = fd.translation_dls(path or source, tok=BYTES, valid=0, **options).train_ds
    return [(BYTES.decode(x), BYTES.decode(y[y >= 0])) for x, _, _, y in task]


def kept(source, **options):
    [found] = Source(source, Reading(**options), selection=Selection('id')).texts()
    return found.kept.to_pylist()


def records(source, **options):
    return [value for block in records_of(Source(source, Reading(**options))) for value in block.values]


def named(*names): return {name: f'{Path(name).stem}\n' * 30 for name in names}


def case(read, source, *results, **options):
    """`source` is the one file, or the folder, that a dict describes, or else it is data in memory.
    `results` are what `read` gives for each piece of advice in turn."""
    return pytest.param(read, source, options, list(results), id=f'{read.__name__} {source!s:.40}')


MARKED = pd.DataFrame({'text': list('abc'), 'label': 'x'})
ALL_MARKED = [('a', 'x'), ('b', 'x'), ('c', 'x')]
CASES = [
    # Encodings and formats
    case(texts, {'a.txt': 'café'.encode('cp1252')}, ['café']),
    case(texts, {'a.csv': 'text\ncafé'.encode('utf-16')}, ['café']),
    case(texts, {'part-0': pd.DataFrame({'text': ['a']}).to_parquet()}, ['a']),
    case(texts, {'part-0': '{"text": "a"}'}, ['a'], ['{"text": "a"}']),
    case(texts, {'part-0': '{"body": "a"}'}, ['a'], field='body'),
    case(texts, ['{"text": "a"}'], ['a'], ['{"text": "a"}']),
    case(texts, {'a.txt': 'one', 'b.csv': 'text'}, ['one', 'text']),
    case(texts, {'a.jsonl': '{"text": "a"}\n{"text": null}'}, ['a', '']),
    case(texts, pd.Series(['a', None]), ['a', '']),
    case(texts, {'a.jsonl': '{"text": {"en": "a"}}'}, ['a']),
    case(texts, [{'text': {'en': 'a'}}], ['a']),
    case(kept, {'part-0': '{"text": "a", "id": 1}'}, [{'id': 1}]),
    case(records, {'part-0': '{"messages": []}'}, [{'messages': []}]),
    case(tagged, {'part-0': '{"words": ["Ann", "ran"], "tags": ["PER", "O"]}'}, ['Ann ran']),
    case(texts, {'a.bin': b'a\0b\0'}, ['a\0b\0']),
    # Delimited files
    case(texts, {'a.csv': 'id,body\n1,hello there\n2,bye\n'}, ['hello there', 'bye']),
    case(texts, {'a.csv': '1,hello there\n2,bye\n'}, ['hello there', 'bye'], field=1),
    case(texts, {'a.csv': 'Text\nid,text\n1,a\n'}, ['id,text', '1,a'], ['a']),
    case(texts, {'a.tsv': 'id\ttext\n1\t"Hi," she said\n'}, ['"Hi," she said']),
    case(texts, {'a.tsv': 'id\ttext\n1\t"a\n2\tb"\n'}, ['"a', 'b"'], ['a\n2\tb']),
    case(texts, {'a.tsv': 'text\tid\n"a\t1\nb\t2"\n'}, ['"a', 'b'], quoted=True),
    case(
        labeled,
        {'SMSSpamCollection': SMS},
        [('See you at six', 'ham'), ('"Free" entry, reply now', 'spam'), ('On my way', 'ham')],
    ),
    case(
        labeled,
        {'a.csv': 'id;review;mood\n1;quite good;up\n2;not so good;up\n'},
        [('quite good', 'up'), ('not so good', 'up')],
    ),
    case(labeled, {'a.csv': 'text,y\ngood,1\nbad,0\n'}, [('good', 1), ('bad', 0)]),
    case(
        paired,
        {'deu.txt': 'Go on.\tGeh weiter!\nWho?\tWer?\n'},
        [('Go on.', 'Geh weiter!'), ('Who?', 'Wer?')],
    ),
    case(tagged, {'a.tsv': 'sentence\tlabels\nAnn ran\tPER O\n'}, ['Ann ran']),
    case(
        tagged,
        {'a.txt': 'Ann ran far away\tPER O O O\nso did I\tO O O\n'},
        ['Ann ran far away', 'so did I'],
    ),
    case(tagged, {'a.conll': '1\tAnn\tPER\n2\tran\tO\n'}, ['Ann ran']),
    case(paired, {'a.de': 'Hund', 'a.en': 'dog'}, [('Hund', 'dog')]),
    case(paired, {'english.txt': 'dog', 'german.txt': 'Hund'}, [('dog', 'Hund')]),
    case(paired, pd.DataFrame({'en': ['a'], 'de': ['b']}), [('a', 'b')], exts=('en', 'de')),
    # Splits
    case(trained, named('valid.txt', 'test.txt'), ['valid'], ['test', 'valid']),
    case(
        trained, named('corpus.txt', 'dev.txt', 'test.txt'), ['corpus'], ['corpus', 'dev', 'test']
    ),
    case(
        trained,
        named('data/train.txt', 'data/val.txt', 'raw/all.txt'),
        ['train'],
        ['all', 'train', 'val'],
    ),
    case(
        trained,
        named(*[f'{name}.txt' for name in 'abcdefgh'], 'eval.txt'),
        list('abcdefgh'),
        sorted([*'abcdefgh', 'eval']),
    ),
    case(
        trained,
        named('night_train.txt', 'blood_test.txt'),
        ['night_train'],
        ['blood_test', 'night_train'],
    ),
    case(texts, {'train.txt': 'a', 'test.txt': 'b'}, ['a'], ['b', 'a']),
    case(
        texts,
        {f'train-{i:03}.txt': str(i) for i in range(8)} | {'test-000.txt': 't'},
        list('01234567'),
        list('t01234567'),
    ),
    case(
        labeled,
        {'pos/1.txt': 'a', 'neg/1.txt': 'b', 'test/1.txt': 'c'},
        [('b', 'neg'), ('a', 'pos')],
        [('b', 'neg'), ('a', 'pos'), ('c', 'test')],
    ),
    case(
        labeled,
        {'train/pos/1.txt': 'a', 'train/neg/1.txt': 'b', 'later/pos/1.txt': 'c'},
        [('b', 'neg'), ('a', 'pos')],
        [('c', 'later'), ('b', 'train'), ('a', 'train')],
    ),
    # Rows
    case(labeled, MARKED, ALL_MARKED, valid=None),
    case(labeled, MARKED.assign(split=['train', 'test', None]), ALL_MARKED),
    case(labeled, MARKED.assign(split=['train', 'test', 'extra']), ALL_MARKED),
    case(labeled, MARKED.assign(split=['dev', 'test', 'test']), ALL_MARKED),
]


def written(source, folder):
    if not isinstance(source, dict): return source
    for name, content in source.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder if len(source) > 1 else folder / name


def keywords_at(text):
    "The longest run of keywords that `text` starts with"
    for end in range(len(text), 0, -1):
        try: call = ast.parse(f'f({text[:end]})', mode='eval').body
        except SyntaxError: continue
        try: return {word.arg: ast.literal_eval(word.value) for word in call.keywords}
        except (ValueError, AttributeError): continue


def advice_in(message):
    return [keywords_at(message[found.end():]) for found in re.finditer(r'pass (?=\w+=)', message)]


def refusal(read, source, options):
    with pytest.raises((ValueError, TypeError)) as caught: read(source, **options)
    return str(caught.value)


@pytest.mark.parametrize(('read', 'source', 'options', 'results'), CASES)
def test_each_call_that_an_error_offers_works_at_once(tmp_path, read, source, options, results):
    source = written(source, tmp_path)
    calls = advice_in(refusal(read, source, options))
    assert [read(**{'source': source} | options | call) for call in calls] == results


def test_no_error_of_the_readers_offers_a_call_that_is_not_tried_here(tmp_path_factory):
    said = [refusal(read, written(source, tmp_path_factory.mktemp('case')), options)
            for read, source, options, _ in (each.values for each in CASES)]
    said += [say(tmp_path_factory.mktemp('case')) for say in (no_rows_chosen, a_lookalike)]
    said += [marked_rows(), all_held_out()]
    package = Path(fd.__file__).parent
    for path in [*package.glob('sources/*.py'), package / 'common/split_names.py']:
        if path.name == 'conversations.py': continue  # its advice is followed in the tests of chats
        for node in ast.walk(ast.parse(path.read_text(encoding='utf-8'))):
            if isinstance(node, ast.Constant) and re.search(r'pass (\w+=|$)', str(node.value)):
                assert node.value in '\n'.join(said), path.name


def in_test_folder(paths):
    held = [i for i, path in enumerate(paths) if path.parent.parent.name == 'test']
    return [i for i in range(len(paths)) if i not in held], held


def no_rows_chosen(folder):
    written({'train/a/1.txt': 'one', 'test/a/1.txt': 'two'}, folder)
    return refusal(labeled, folder, dict(valid=in_test_folder))


def test_a_splitter_that_finds_no_rows(tmp_path):
    assert advice_in(no_rows_chosen(tmp_path)) == [dict(valid=0), dict(splits=False)]
    assert labeled(tmp_path, valid=0) == [('one', 'a')]
    assert labeled(tmp_path, valid=in_test_folder, splits=False) == [('one', 'a')]


def all_held_out():
    with pytest.raises(ValueError) as caught:
        fd.lm_dls(['one two three'] * 4, 4, bs=2, valid=1.0)
    return str(caught.value)


def test_a_whole_source_is_scored_as_the_message_says():
    assert 'pass valid=0 and use dls.test_dl(source, with_labels=True)' in all_held_out()
    source = ['one two three'] * 4
    dls = fd.lm_dls(source, 4, bs=2, valid=0)
    n_scored = sum(int((y != -100).sum()) for _, y in dls.test_dl(source, with_labels=True))
    assert n_scored == 4 * len('one two three.') - 1  # each text has an EOS, and the first byte is given


def a_lookalike(folder):
    with pytest.warns(fd.DataWarning) as caught:
        texts(written(named('a.md', 'test_plan.md'), folder))
    return str(caught[0].message)


@pytest.mark.filterwarnings('error::fastdata.DataWarning')
def test_the_warning_about_a_lookalike_can_be_answered(tmp_path):
    [call] = advice_in(a_lookalike(tmp_path))
    assert len(texts(tmp_path, **call)) == 60


def marked_rows():
    "Its advice is followed in the tests of splits, and of the command line"
    return refusal(texts, MARKED.assign(is_valid=[0, 0, 1]), {})


def test_a_whole_data_set_as_valid(tmp_path):
    written({'a.txt': LINES, 'other/train.txt': LINES, 'other/dev.txt': 'dev ' * 9}, tmp_path)
    options = dict(valid=tmp_path / 'other')
    calls = advice_in(refusal(trained, tmp_path / 'a.txt', options))
    assert calls == [dict(valid=str(tmp_path / 'other/dev.txt')), dict(splits=False)]
    for call in calls:
        assert trained(tmp_path / 'a.txt', **options | call) == ['here', 'some', 'words']


# Advice in words

def test_a_compressed_file_or_an_archive(tmp_path):
    path = written({'a': gzip.compress(b'one')}, tmp_path)
    assert 'end its name in .gz' in refusal(texts, path, {})
    assert texts(path.rename(tmp_path / 'a.gz')) == ['one']
    with zipfile.ZipFile(tmp_path / 'a.csv.zip', 'w') as archive:
        archive.writestr('a.csv', 'text\none')
    assert 'unpack it' in refusal(trained, tmp_path / 'a.csv.zip', {})
    assert texts(zipfile.ZipFile(tmp_path / 'a.csv.zip').extract('a.csv', tmp_path)) == ['one']


@pytest.mark.parametrize('read', [texts, labeled, tagged, paired])
def test_a_workbook_is_named_as_such(tmp_path, read):
    assert 'save it as CSV' in refusal(read, written({'a.xlsx': b'PK\x03\x04\xff'}, tmp_path), {})


def test_a_list_of_strings_of_which_only_some_name_files(tmp_path):
    names = [str(written({'a.txt': 'one'}, tmp_path)), 'typo.txt']
    assert 'pass Path objects' in refusal(texts, names, {})
    with pytest.raises(FileNotFoundError, match='typo.txt'): texts(list(map(Path, names)))
    assert texts(pd.Series(names)) == names


def test_an_open_table(tmp_path):
    path = written({'a.csv': 'id,body\n1,one\n'}, tmp_path)
    assert 'give its path' in refusal(texts, io.StringIO(path.read_text()), dict(field='body'))
    assert texts(path, field='body') == ['one']


def test_a_dict_of_splits():
    data = datasets.DatasetDict(train=datasets.Dataset.from_dict({'text': ['one']}))
    assert "data['train']" in refusal(texts, data, {})
    assert texts(data['train']) == ['one']


def test_a_table_with_a_word_in_each_row():
    df = pd.DataFrame({'sentence': [1, 1, 2], 'words': ['Ann', 'ran', 'far'], 'tags': 'O'})
    assert "df.groupby('sentence').agg(list)" in refusal(tagged, df, {})
    assert tagged(df.groupby('sentence').agg(list)) == ['Ann ran', 'far']


def test_lists_that_were_saved_cut_short(tmp_path):
    data = datasets.Dataset.from_dict({'words': [['a'] * 1001], 'tags': [['O'] * 1001]})
    data.to_csv(tmp_path / 'a.csv')
    assert 'as Parquet' in refusal(tagged, tmp_path / 'a.csv', {})
    data.to_parquet(tmp_path / 'a.parquet')
    assert tagged(tmp_path / 'a.parquet') == [' '.join('a' * 1001)]


def test_text_files_in_no_folder_of_a_class(tmp_path):
    written({'tweets.txt': 'good\nbad\n', 'moods.txt': 'up\ndown\n'}, tmp_path)
    assert 'give its labels as label=' in refusal(labeled, tmp_path, {})
    result = labeled(tmp_path / 'tweets.txt', label=tmp_path / 'moods.txt')
    assert result == [('good', 'up'), ('bad', 'down')]


def test_stores_given_as_text(tmp_path):
    fd.pre_tokenize(['one'], BYTES, tmp_path / 'a')
    assert 'Corpus.open' in refusal(texts, tmp_path / 'a', {})
    assert BYTES.decode(fd.Corpus.open(tmp_path / 'a')[0]) == 'one'


def test_files_of_arrow_tables(tmp_path):
    data = datasets.Dataset.from_dict({'text': ['one']})
    data.save_to_disk(tmp_path / 'saved')
    assert 'datasets.Dataset.from_file(path)' in refusal(texts, tmp_path / 'saved', {})
    [path] = tmp_path.glob('saved/*.arrow')
    assert texts(datasets.Dataset.from_file(str(path))) == ['one']
    data.to_pandas().to_feather(tmp_path / 'a.feather')
    assert 'pandas.read_feather(path)' in refusal(texts, tmp_path / 'a.feather', {})
    assert texts(pd.read_feather(tmp_path / 'a.feather')) == ['one']


@pytest.mark.parametrize('other', [{'b.png': b'\x89PNG\r\n'}, {'b.csv': 'text\ntwo'}])
def test_a_glob_leaves_out_files_of_another_kind(tmp_path, other):
    assert 'with a glob' in refusal(texts, written({'a.txt': 'one'} | other, tmp_path), {})
    assert texts(f'{tmp_path}/*.txt') == ['one']


def test_a_text_given_as_a_path():
    with pytest.raises(FileNotFoundError, match='Texts go in a list'): texts('hello there')
    assert texts(['hello there']) == ['hello there']


def test_a_column_with_another_name():
    df = pd.DataFrame({'body': ['a', 'b'], 'mood': ['x', 'y']})
    assert "['body', 'mood']: choose with field= or label=" in refusal(labeled, df, {})
    assert labeled(df, field='body', label='mood') == [('a', 'x'), ('b', 'y')]


def test_conll_columns_that_have_no_names(tmp_path):
    path = written({'a.conll': 'Ann NNP PER\nran VBD O\n'}, tmp_path)
    assert 'give a position' in refusal(fd.read_conll, path, dict(tag_column='POS'))
    assert fd.read_conll(path, tag_column=1) == ([['Ann', 'ran']], [['NNP', 'VBD']])


def test_a_mask_of_zeros_and_ones():
    assert 'make them booleans' in refusal(labeled, MARKED, dict(valid=[0, 1, 0]))
    assert labeled(MARKED, valid=[False, True, False]) == [('a', 'x'), ('c', 'x')]


def test_tokens_with_no_header(tmp_path):
    path = written({'train.bin': b'a\0b\0'}, tmp_path)
    assert "Corpus.open(path, dtype='uint16')" in refusal(texts, path, {})
    assert fd.Corpus.open(path, dtype='uint16').tokens.tolist() == [97, 98]


@pytest.mark.parametrize('field', ['text', 'messages'])
def test_conversations_given_as_text(tmp_path, field):
    record = {'messages': [{'role': 'user', 'content': 'Hi'}, {'role': 'assistant', 'content': 'Yo'}]}
    for source in [record], written({'a.jsonl': json.dumps(record)}, tmp_path):
        assert 'chat_dls' in refusal(trained, source, dict(field=field))
