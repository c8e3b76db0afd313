"Ordinary files in the forms that public data sets have, read through the public functions"
import gzip
import json
import tarfile
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import datasets
import fsspec
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import everything, listed

import fastdata as fd
from fastdata.sources.core import Source
from fastdata.sources.files import BLOCK, TextFile
from fastdata.sources.records import parquet_columns

BYTES = fd.ByteTextTokenizer()


@pytest.fixture
def file(tmp_path):
    "Writes a file and gives its path"
    def write(name, content):
        with pa.output_stream(tmp_path / name) as out: out.write(content.encode())
        return tmp_path / name
    return write


def read(source, **options):
    return [BYTES.decode(ids) for ids in fd.pre_tokenize(source, BYTES, **options)]


def labeled(source, **options):
    dls = fd.classification_dls(source, BYTES, valid=0, **options)
    return [(BYTES.decode(x), dls.classes[y]) for x, _, y in dls.train_ds]


def tagged(source, **options):
    task = fd.tagging_dls(source, BYTES, valid=0, **options).train_ds
    x, _, y = everything(task)
    return [BYTES.decode(ids).split() for ids in x], task.word_tags(y)


def paired(*args, split=0, **options):
    task = fd.translation_dls(*args, **dict(tok=BYTES, valid=0) | options).loaders[split].dataset
    return [(BYTES.decode(x), BYTES.decode(y[y >= 0])) for x, _, _, y in task]


def json_lines(records): return ''.join(json.dumps(record) + '\n' for record in records)


# Tables

@pytest.mark.parametrize('content', [
    'text\tlabel\n"Wait\ta\nfor\tb\nme"\tc\n', 'label\ttext\na\t"Wait\nb\tfor\nc\tme"\n',
    'text\tlabel\n"Wait\ta\nfor\tb\n"me\tc\n', 'text\tlabel\n"Wait\ta\nfor\tb\nme\tc"\n',
    'text,label\n"Wait,a\nfor,b\nme",c\n'])
def test_rows_between_two_stray_quotes_are_not_swallowed(file, content):
    with pytest.raises(ValueError, match='line 2: .* line 4'): labeled(file('a.tsv', content))
    assert len(labeled(file('a.tsv', content), quoted=False)) == 3


def test_cells_of_several_lines_that_pandas_quoted_are_read(tmp_path):
    texts = ['two\n\tlines', 'and\nmore', 'a "quote"']
    pd.DataFrame({'text': texts}).to_csv(tmp_path / 'a.tsv', sep='\t')
    assert read(tmp_path / 'a.tsv') == texts


@pytest.mark.parametrize('name', ['part-00000', 'chunk_0.zst', 'data.txt'])
@pytest.mark.parametrize('n', [2, 5000])
def test_json_lines_under_another_name_is_never_trained_on_raw(file, name, n):
    path = file(name, json_lines([{'text': 'a'}] * n))
    with pytest.raises(ValueError, match="format='jsonl'"): fd.lm_dls(path, 4)
    assert read(path, format='jsonl') == ['a'] * n


def test_an_open_file_of_json_lines_is_never_trained_on_raw(file):
    path = file('a.jsonl', json_lines([{'body': 'a'}, {'body': 'b'}]))
    for mode in 'r', 'rb':
        with open(path, mode) as opened, pytest.raises(ValueError, match="format='jsonl'"):
            fd.lm_dls(opened, field='body')
        with open(path, mode) as opened:
            assert read(opened, field='body', format='jsonl') == ['a', 'b']


@pytest.mark.parametrize('indent', [None, 2])
def test_a_json_array_is_read(file, indent):
    records = [{'text': 'a', 'label': 0}, {'text': 'b', 'label': 1}]
    assert labeled(file('a.json.gz', json.dumps(records, indent=indent))) == [('a', 0), ('b', 1)]
    assert read(file('a.json', json.dumps(['a', 'b'], indent=indent))) == ['a', 'b']


def test_nested_fields_are_read_from_every_kind_of_table(tmp_path, file):
    records = [{'id': i, 'translation': {'en': f'e{i}', 'de': f'd{i}'}} for i in range(3)]
    pq.write_table(pa.Table.from_pylist(records), tmp_path / 'a.parquet')
    for source in (file('a.jsonl', json_lines(records)), file('a.json', json.dumps(records)),
                   tmp_path / 'a.parquet', records, pd.DataFrame(records),
                   datasets.Dataset.from_list(records)):
        pairs = paired(source, field=('translation.en', 'translation.de'))
        assert pairs == [('e0', 'd0'), ('e1', 'd1'), ('e2', 'd2')]


@pytest.mark.parametrize('kinds', [1, 7])
def test_parquet_batches_are_sized_by_their_decoded_bytes(tmp_path, kinds):
    texts = pa.array([str(i) * 7000 for i in range(kinds)])
    repeated = pa.DictionaryArray.from_arrays([i % kinds for i in range(20_000)], texts)
    pq.write_table(pa.table({'text': repeated}), tmp_path / 'a.parquet', store_schema=False)
    blocks = parquet_columns(TextFile(str(tmp_path / 'a.parquet')), ['text'])
    assert max(7000 * len(block) for [block] in blocks) < 2 * BLOCK
    assert sum(len(part.strings) for part in Source(tmp_path / 'a.parquet').texts()) == 20_000


# URLs and stores

class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *args): pass


@pytest.fixture
def server(tmp_path):
    "The address of a web server of our own, for the files in `tmp_path`"
    with ThreadingHTTPServer(('127.0.0.1', 0), partial(Quiet, directory=tmp_path)) as running:
        Thread(target=running.serve_forever, kwargs=dict(poll_interval=0.01)).start()
        yield f'http://127.0.0.1:{running.server_port}'
        running.shutdown()


def test_a_list_of_urls_is_those_files(tmp_path, file, server):
    file('a.txt', 'one\n')
    file('b.txt.gz', 'two\n')
    file('c.csv', 'text\nthree\n')
    pq.write_table(pa.table({'text': ['four']}), tmp_path / 'd.parquet')
    assert read([f'{server}/a.txt', f'{server}/b.txt.gz?download=1']) == ['one\n', 'two\n']
    assert read([f'{server}/c.csv', f'{server}/d.parquet']) == ['three', 'four']
    assert read([(tmp_path / 'a.txt').as_uri()]) == ['one\n']
    with pytest.raises(FileNotFoundError, match='nope.txt'): read([f'{server}/nope.txt'])


def test_a_folder_in_object_storage_follows_the_rule_and_its_store_follows_it(tmp_path):
    memory = fsspec.filesystem('memory')
    root = f'memory://{tmp_path.name}'
    for name in 'train', 'valid', 'test':
        memory.pipe(f'{root}/{name}.txt.gz', gzip.compress(f'{name}\n'.encode() * 9))
    for source in root, f'{root}/*.gz':
        dls = fd.lm_dls(source, 4)
        words = [set(dls.tok.decode(dl.dataset.corpus.tokens).split()) for dl in dls.loaders]
        assert words == [{'train'}, {'valid'}]
    for text in 'old', 'new':
        memory.pipe(f'{root}/a.txt', text.encode())
        assert read(f'{root}/a.txt', out=tmp_path / 'a') == [text]


def test_links_that_each_have_a_label_or_are_in_a_series_are_texts():
    links = ['memory://one', 'memory://two']
    assert labeled(links, label=[0, 1]) == list(zip(links, [0, 1]))
    assert read(pd.Series(links)) == links


def test_a_list_of_stores_is_those_stores(tmp_path):
    for name in 'ab': fd.pre_tokenize([name * 30], BYTES, tmp_path / name)
    prefixes = [tmp_path / 'a', tmp_path / 'b']
    for source in prefixes, list(map(str, prefixes)), [tmp_path / 'a.bin', tmp_path / 'b.idx']:
        corpus = fd.lm_dls(source, 8, valid=0).train_ds.corpus
        assert BYTES.decode(corpus.tokens) == 'a' * 30 + 'b' * 30
        with pytest.raises(ValueError, match='is a store'): read(source)


# Labels

def test_lines_are_trained_on_as_test_dl_gets_them(file):
    path = file('a.txt', 'good\r\nbad\r\n')
    assert labeled(path, label=['p', 'n']) == [('good', 'p'), ('bad', 'n')]
    dls = fd.classification_dls(path, BYTES, label=['p', 'n'], valid=0)
    assert listed(dls.test_dl(path)) == listed(dls.test_dl(['good', 'bad']))


def test_an_unlabelled_row_moves_no_ids(file):
    with pytest.warns(fd.DataWarning, match='1 '):
        dls = fd.classification_dls(file('a.csv', 'text,label\na,0\nb,1\nc,2\nd,-1\n'), valid=0)
    assert dls.classes == [0, 1, 2]


@pytest.mark.parametrize(('label', 'option'), [('4.75', 'regression'), ('a|b', 'label_delim')])
def test_scores_and_several_labels_are_not_taken_for_classes(file, label, option):
    with pytest.raises((ValueError, TypeError), match=option):
        labeled(file('a.csv', f'text,label\none,{label}\ntwo,{label[0]}\n'))


def test_a_file_of_texts_is_read_with_its_file_of_labels(tmp_path, file):
    for split in 'train', 'val', 'test':
        file(f'{split}_text.txt', f'{split} good\n{split} bad\n')
        file(f'{split}_labels.txt', '1\n0\n')
    expected = [('train good', 1), ('train bad', 0)]
    assert labeled(tmp_path) == labeled(tmp_path / 'train_text.txt') == expected
    assert labeled(tmp_path / 'train_text.txt', label=tmp_path / 'val_labels.txt') == expected
    dls = fd.classification_dls(tmp_path, BYTES)
    assert [BYTES.decode(x) for x, _, _ in dls.valid_ds] == ['val good', 'val bad']
    assert dls.test_dl(tmp_path / 'test_text.txt', with_labels=True).one_batch()[-1].tolist() == [
        1,
        0,
    ]
    file('train_labels.txt', '1\n')
    with pytest.raises(ValueError, match='has 2 lines and .* has 1'): labeled(tmp_path)


def test_fasttext_lines_are_read(tmp_path, file):
    file('reviews.train', '__label__pos a fine film\r\rlong __label__neg\r')
    file('reviews.test', '__label__neg dull\n')
    expected = [('a fine film', 'pos'), ('long', 'neg')]
    assert labeled(tmp_path / 'reviews.train') == labeled(tmp_path) == expected
    dls = fd.classification_dls(tmp_path, BYTES, valid=0)
    assert listed(dls.test_dl(tmp_path / 'reviews.test')) == listed(dls.test_dl(['dull']))
    with pytest.raises(ValueError, match='line 2 has no __label__'):
        labeled(file('a.txt', '__label__a one\ntwo\n'))


# Tags

WORDS = [['It', "'s", '"', 'A,', '7'], ['[', 'été\\']]
TAGS = [['O', 'V', 'O', 'X', 'N'], ['O', 'N']]


def conll_u(*rows): return ''.join('\t'.join([*row.split(), *'_____']) + '\n' for row in rows)


TREEBANK = '# text = im Haus\n' + conll_u('1-2 im _ _ _', '1 in in ADP APPR', '2 dem der DET ART',
                                          '2.1 x x X X', '3 Haus Haus NOUN NN')


@pytest.mark.parametrize('options', [{}, dict(word_column=1), dict(word_column=1, tag_column=3)])
def test_conll_u_gives_its_forms_and_universal_tags(file, options):
    expected = [['in', 'dem', 'Haus']], [['ADP', 'DET', 'NOUN']]
    assert tagged(file('a.conllu', TREEBANK), **options) == expected
    assert fd.read_conll(file('a.txt', TREEBANK), **options) == expected


def test_a_treebank_is_read_as_it_is_published(tmp_path, file):
    for split in 'train', 'dev', 'test':
        file(f'de-ud-{split}.conllu', conll_u(f'1 {split} _ X _'))
        file(f'de-ud-{split}.txt', split)
    for name in 'stats.xml', 'eval.log', 'LICENSE.txt': file(name, 'about')
    with pytest.warns(fd.DataWarning, match='not named as CoNLL'):
        assert tagged(tmp_path) == ([['train']], [['X']])


def test_conll_u_plus_names_its_own_columns(file):
    path = file('a.conllup', '# global.columns = ID FORM UPOS PARSEME:MWE\n# text = im\n'
                             '1-2\tim\t_\t*\n1\tin\tADP\t1\n2\tdem\tDET\t*\n')
    assert tagged(path) == ([['in', 'dem']], [['ADP', 'DET']])
    assert fd.read_conll(path, tag_column='PARSEME:MWE')[1] == [['1', '*']]


def test_conll_may_vary_in_width_from_sentence_to_sentence(file):
    path = file('a.conll', '#begin document (a); part 000\nAnn NNP (A*) (0)\nran VBD (V*) -\n\n'
                           'Yes UH -\n\n#end document\n')
    assert fd.read_conll(path, 0, 1) == ([['Ann', 'ran'], ['Yes']], [['NNP', 'VBD'], ['UH']])
    assert fd.read_conll(path)[1] == [['(0)', '-'], ['-']]


@pytest.mark.parametrize('content', ['a\tX\n\tO\nb\tY\n', 'a\tX\n \tO\nb\tY\n', 'a X\n  O\nb Y\n'])
def test_a_blank_word_is_left_out_and_counted(file, content):
    with pytest.warns(fd.DataWarning, match='^1 lines .* blank word'):
        assert tagged(file('a.conll', content)) == ([['a', 'b']], [['X', 'Y']])


def test_a_table_with_a_sentence_in_each_row_gives_those_sentences(tmp_path):
    frame = pd.DataFrame({'words': WORDS, 'tags': TAGS})
    frame.to_csv(tmp_path / 'pandas.csv')
    frame.to_csv(tmp_path / 'pandas.tsv', sep='\t', index=False)
    datasets.Dataset.from_pandas(frame).to_csv(tmp_path / 'datasets.csv')
    frame.map(' '.join).to_csv(tmp_path / 'spaces.tsv', sep='\t', index=False)
    frame.to_json(tmp_path / 'a.jsonl', orient='records', lines=True)
    frame.to_parquet(tmp_path / 'a.parquet')
    for source in frame.map(' '.join), pd.read_csv(tmp_path / 'datasets.csv'), *tmp_path.iterdir():
        assert tagged(source) == (WORDS, TAGS)


# Pairs

PAIRS = [('a dog', 'ein Hund'), ('a cat', 'eine Katze'), ('no', 'nein')]
ENGLISH, GERMAN = map(list, zip(*PAIRS))


def test_opennmt_files_are_read(tmp_path, file):
    for split, n in ('train', 3), ('val', 1), ('test', 2):
        file(f'src-{split}.txt', '\n'.join(ENGLISH[:n]))
        file(f'tgt-{split}.txt', '\n'.join(GERMAN[:n]))
    assert paired(tmp_path) == PAIRS
    assert paired(tmp_path, valid=None, split=1) == PAIRS[:1]
    assert paired(tmp_path, test='test', split=2) == PAIRS[:2]


def test_two_paths_or_two_lists_are_pairs(file):
    paths = file('english.txt', '\n'.join(ENGLISH)), file('german.txt', '\n'.join(GERMAN))
    for sides in paths, tuple(map(str, paths)), (ENGLISH, GERMAN), (pd.Series(ENGLISH), GERMAN):
        assert paired(sides) == paired(list(sides)) == paired(*sides) == PAIRS
        assert paired(PAIRS[:1], valid=sides, split=1) == PAIRS


def test_chinese_targets_are_not_left_unknown():
    chinese = ['我喜欢猫和狗。', '他今天不在家。', '这是一本好书。']
    with pytest.raises(ValueError, match="split='chars'"):
        fd.translation_dls((ENGLISH, chinese), valid=1)
    tok = None, fd.VocabTokenizer(split='chars')
    assert '猫' in fd.translation_dls((ENGLISH, chinese), tok=tok, valid=0).trg_tok.vocab


def test_a_stray_quote_is_found_beside_a_true_cell_of_two_lines(file):
    path = file('a.tsv', 'id\ttext\n1\t"two\nlines"\n2\t"Wait\n3\tfor\n4\tme"\n')
    with pytest.raises(ValueError, match='line 4: a quote opens here and closes on line 6'): read(path)


REVIEWS = pd.DataFrame({'text': ['good', 'bad'], 'label': ['up', 'down']})


@pytest.mark.parametrize('content', [
    REVIEWS.to_json(), REVIEWS.to_json(indent=2), REVIEWS.to_json(orient='table'),
    REVIEWS.to_json(orient='records', lines=True, indent=2),
    json.dumps({'version': 1, 'data': REVIEWS.to_dict('records')}, indent=2)])
def test_json_is_read_as_pandas_and_jq_write_it(file, content):
    assert labeled(file('a.json', content)) == [('good', 'up'), ('bad', 'down')]


def test_an_empty_part_among_tables_adds_nothing(tmp_path, file):
    file('part-0.csv', '')
    file('part-1.csv', 'text\none\n')
    assert read(tmp_path) == ['one']
    with pytest.raises(ValueError, match='part-0.csv is empty'): read(tmp_path / 'part-0.csv')


def test_a_pointer_to_git_lfs_is_not_trained_on(file):
    path = file('a.txt', 'version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 9\n')
    with pytest.raises(ValueError, match='git lfs pull'): read(path)


def test_a_column_with_no_text_at_all_is_refused(file):
    with pytest.raises(ValueError, match="'text' is empty in every row"):
        labeled(file('a.csv', 'text,label\n,up\n,down\n'))


@pytest.mark.parametrize(('content', 'message'), [
    ('{"tokens": ["Ann", "ran"], "tags": ["PER", "O"]}\n' * 2, 'holds JSON records'),
    ('The dog ran home\n\nA cat sat on it\n', 'a sentence on each line')])
def test_other_formats_are_not_read_as_conll(file, content, message):
    with pytest.raises(ValueError, match=message): fd.read_conll(file('a.txt', content))


def test_conll_that_has_lost_its_blank_lines_is_pointed_out(file):
    with pytest.warns(fd.DataWarning, match='2,000 words .* are one sentence'):
        fd.read_conll(file('a.conll', 'so\tO\n.\tO\n' * 1000))


@pytest.mark.parametrize('kind', ['zip', 'tar'])
def test_an_archive_is_read_by_its_url_and_follows_the_rule(tmp_path, file, kind):
    path = tmp_path / f'a.{kind}'

    def pack(text):
        with (zipfile.ZipFile if kind == 'zip' else tarfile.open)(path, 'w') as archive:
            add = archive.write if kind == 'zip' else archive.add
            add(file('train.csv', f'text,label\n{text},up\n'), 'data/train.csv')
            add(file('test.csv', 'text,label\nsecret,up\n'), 'data/test.csv')

    pack('one')
    assert read(f'{kind}://data/test.csv::{path}') == ['secret']
    for inside in '', 'data', 'data/*.csv':
        assert labeled(f'{kind}://{inside}::{path}') == [('one', 'up')]
    pack('another')
    assert read(f'{kind}://data/train.csv::{path}') == ['another']


def test_a_url_may_go_through_one_of_fsspecs_caches(tmp_path):
    fsspec.filesystem('memory').pipe(f'{tmp_path}/a.jsonl', b'{"text": "one"}')
    assert read(f'simplecache::memory://{tmp_path}/*.jsonl') == ['one']


def test_a_damaged_id_does_not_make_the_ids_of_conll_u_its_words(file):
    lines = [f'{i}\tso\t_\tADV' + '\t_' * 6 + '\n' for i in (1, 2, '3?', 4)]
    with pytest.raises(ValueError, match=r"line 3: expected the number of a word, not '3\?'"):
        fd.read_conll(file('a.conll', ''.join(lines)))
    path = file('a.conllu', 'so\tADV\n')
    with pytest.raises(ValueError, match='as word_column='): fd.read_conll(path)
    assert fd.read_conll(path, word_column=0) == ([['so']], [['ADV']])


def test_a_page_that_only_starts_like_json_is_text(file):
    page = '[{\n  "key": 0x2\n}]\nThat is what the tool prints.\n'
    assert read(file('a.txt', page), unit='file') == [page]


def test_a_quoted_tsv_may_have_a_cell_that_looks_like_rows(tmp_path):
    texts = ['one\ntwo', 'a table:\n1\t2', 'three\nfour']
    pd.DataFrame({'text': texts}).to_csv(tmp_path / 'a.tsv', sep='\t')
    assert read(tmp_path / 'a.tsv') == texts
