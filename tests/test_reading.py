"Sources as people save them, against plain Python's reading of them"
import csv
import io
import json
import re
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from unittest.mock import patch

import datasets
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import python, rows_of
from hypothesis import given
from hypothesis import strategies as st

from fastdata import (
    ByteTextTokenizer,
    lm_dls,
    pre_tokenize,
    read_and_prepare_data,
    read_conll,
    read_lines,
)
from fastdata.prepare import shards
from fastdata.sources import files
from fastdata.sources.core import Source

TOK = ByteTextTokenizer()
TEXTS = ['NA', '', 'null', '007', 'two\nlines, "quoted"; é\t.', ' spaced ']


def read(source, **options): return [TOK.decode(o) for o in pre_tokenize(source, TOK, **options)]


def serial_and_in_parts(path, block, size, least_parts=1, **options):
    "The rows of a file read in tiny blocks, after checking that tiny parts give the same result"
    tok = ByteTextTokenizer(add_bos=True, add_eos=True)
    with (
        patch.object(files, 'BLOCK', block),
        patch.object(shards, 'BLOCK', 4 * size),
        ThreadPoolExecutor(1) as pool,
        patch.object(pool, 'submit', wraps=pool.submit) as submit,
    ):
        serial = pre_tokenize(path, tok, **options)
        shared = pre_tokenize(path, tok, executor=pool, part_size=size, **options)
    assert submit.call_count >= least_parts
    assert rows_of(serial) == rows_of(shared)
    assert serial.docs.tolist() == shared.docs.tolist()
    return [tok.decode(o) for o in serial]


@given(
    st.text('ab é\n\n\u2029\x85', min_size=1),
    st.sampled_from(['\n', '\r\n', '\r']),
    st.booleans(),
    st.integers(3, 9),
    st.integers(1, 9),
)
def test_plain_text_reads_alike_however_it_is_saved_or_divided(
    tmp_path_factory, text, end, bom, block, size
):
    path = tmp_path_factory.mktemp('plain') / 'a.txt'
    path.write_bytes(('\ufeff' * bom + text.replace('\n', end)).encode())
    lines = re.findall(r'[^\n]*\n|[^\n]+', text)
    assert serial_and_in_parts(path, block, size) == read_lines(path) == lines
    assert serial_and_in_parts(path, block, size, unit='file', sentences='lines') == lines
    assert serial_and_in_parts(path, block, size, unit='file') == [text]
    if text.strip():
        paragraphs = [o for o in ''.join(o if o.strip() else '\0' for o in lines).split('\0') if o]
        assert serial_and_in_parts(path, block, size, unit='paragraph') == paragraphs


@given(
    st.lists(st.text('a é\n\n\r\ufeff', max_size=9), min_size=1, max_size=5).filter(
        lambda o: 'a' in ''.join(o)
    ),
    st.sampled_from(['line', 'paragraph', 'file']),
    st.sampled_from([None, 'lines']),
)
def test_small_files_read_together_as_they_do_one_by_one(tmp_path_factory, texts, unit, sentences):
    folder, tok = tmp_path_factory.mktemp('small'), ByteTextTokenizer(add_bos=True, add_eos=True)
    for i, text in enumerate(texts): (folder / f'{i}.txt').write_bytes(text.encode())
    together = pre_tokenize(folder, tok, unit=unit, sentences=sentences)
    with patch.object(files.TextFile, 'small', False):
        apart = pre_tokenize(folder, tok, unit=unit, sentences=sentences)
    assert rows_of(together) == rows_of(apart)
    assert together.docs.tolist() == apart.docs.tolist()


@given(st.text('ab1 é/<.\n', min_size=1), st.integers(30, 60))
def test_passages_are_cut_only_where_no_subword_spans(tmp_path_factory, text, block):
    path = tmp_path_factory.mktemp('plain') / 'a.txt'
    text = ''.join(f'{text[i:i + 3]}a b' for i in range(len(text)))  # a place to cut in each block
    path.write_bytes(text.encode())
    with patch.object(files, 'BLOCK', block), patch.object(files.TextFile, 'small', False):
        parts = Source(path).cut_into('file', 'passages').table()[0].to_pylist()
    assert ''.join(parts) == text
    for before, after in pairwise(parts):
        assert re.match(r'\n\|\w|[ab1]\| [ab1]', f'{before[-1]}|{after}')


def test_half_a_character_is_not_made_whole_by_the_next_file(tmp_path):
    for name, data in ('a.txt', b'one\ncaf\xc3'), ('b.txt', b'\xa9'):
        (tmp_path / name).write_bytes(data)
    with pytest.raises(ValueError, match='a.txt, line 2: the byte 0xC3'): read(tmp_path)


@given(
    st.lists(st.text('ab é\n",;\t'), min_size=1),
    st.sampled_from(',;\t'),
    st.sampled_from(['\n', '\r\n']),
    st.sampled_from(['', 'My data\n', 'Title, 2027\n\n']),
    st.integers(3, 40),
    st.integers(1, 40),
)
def test_tables_read_as_the_csv_module_wrote_them(
    tmp_path_factory, texts, sep, end, title, block, size
):
    path, out = tmp_path_factory.mktemp('table') / 'a.csv', io.StringIO()
    rows = [row for i, text in enumerate(texts) for row in ([i, text], ['', ''], [])[:1 + i % 3]]
    csv.writer(out, delimiter=sep, lineterminator='\n').writerows([['ID', 'Text'], *rows])
    path.write_bytes((title + out.getvalue()).replace('\n', end).encode('utf-8-sig'))
    assert serial_and_in_parts(path, block, size, quoted=True) == texts


@pytest.mark.parametrize('packed', ['', '.gz', '.bz2', '.zst'])
@pytest.mark.parametrize('kind', ['csv', 'tsv', 'jsonl', 'parquet'])
def test_every_format_gives_the_same_texts_in_order(tmp_path, kind, packed):
    frame, path = pd.DataFrame({'id': range(6), 'Text': TEXTS}), tmp_path / f'a.{kind}{packed}'
    content = dict(
        csv=frame.to_csv(),
        tsv=frame.to_csv(sep='\t'),
        jsonl=frame.to_json(orient='records', lines=True),
    )
    with pa.output_stream(path) as out:
        out.write(frame.to_parquet() if kind == 'parquet' else content[kind].encode())
    assert read(path) == read(tmp_path) == read(f'{tmp_path}/*') == TEXTS


def test_data_in_memory_keeps_its_order_and_is_unchanged():
    texts, frame = list(TEXTS), pd.DataFrame({'text': TEXTS}, index=[5, 3, 3, 0, 9, 1])
    hf = datasets.Dataset.from_dict({'id': range(6), 'text': TEXTS[::-1]}).select(range(5, -1, -1))
    for source in (
        texts,
        tuple(texts),
        iter(texts),
        frame,
        frame.text,
        frame.text.astype(object).to_numpy(),
        hf,
        hf.to_iterable_dataset(),
        hf['text'],
        pa.table({'text': texts}),
        pa.array(texts),
        {'text': texts},
    ):
        assert read(source) == TEXTS
    assert texts == list(frame.text) == TEXTS


def test_parts_of_json_lines_parquet_and_raw_bytes_give_the_serial_result(tmp_path):
    (tmp_path / 'a.jsonl').write_text(''.join(json.dumps({'text': o}) + '\n' for o in TEXTS * 5))
    pq.write_table(pa.table({'text': TEXTS * 5}), tmp_path / 'a.parquet', row_group_size=4)
    for name in 'a.jsonl', 'a.parquet':
        assert serial_and_in_parts(tmp_path / name, 50, 40, least_parts=6) == TEXTS * 5
    assert (
        ''.join(serial_and_in_parts(tmp_path / 'a.jsonl', 16, 4, unit='bytes'))
        == (tmp_path / 'a.jsonl').read_text()
    )


@pytest.mark.parametrize(
    'name, content, message',
    [
        ('a.txt', b'', 'is empty'),
        ('a.txt', b'fine\r\n' * 9 + b'caf\xe9', r'a.txt, line 10: .*encoding='),
        ('a.txt', 'hi'.encode('utf-16'), 'line 1: .*encoding='),
        ('a.txt.gz', b'not gzip', 'a.txt.gz cannot be read'),
        ('a.csv', b'id,body\n1,x\n', r"\['id', 'body'\]"),
        ('a.csv', b'id,text\n', 'is empty'),
        ('a.csv', b'id,text\n1,"open\n2,b\n', 'line 2: a quoted cell'),
        ('a.csv', b'text,text\n1,2', 'more than one'),
        ('a.csv', b'id,text\n1,a\n2,\xff\n', 'line 3: .*encoding='),
        ('a.csv', b'text\ntext,more\n', 'header could be'),
        ('a.jsonl', b'{"body": "a"}', r"\['body'\]"),
        ('a.jsonl', b'{"text": "a"}\n' * 7 + b'{"text": null}', 'line 8'),
        ('a.jsonl', b'{"text": "a"}\n{"text": "\xff"}', 'line 2: .*encoding='),
        ('a.json', b'[\n{"text": a}]', 'line 2'),
        ('a.csv', b'id,type,body\n1,img,\n2,text,hello\n', 'no header'),
        ('a.csv', b'review\ngood\ntext\nfine', 'no header'),
        ('a.parquet', b'PAR1 nonsense', 'cannot be read as Parquet'),
    ],
)
def test_a_bad_file_gets_an_error_that_names_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    for reader in read, read_and_prepare_data, lm_dls:
        with patch.object(files, 'BLOCK', 16), pytest.raises((ValueError, OSError), match=message):
            reader(tmp_path / name)


@pytest.mark.parametrize(
    'content, options, texts',
    [
        (
            'Hello, you, again\t1\nNo, no, no\t0\n',
            dict(field=0, header=0),
            ['Hello, you, again', 'No, no, no'],
        ),
        ('text\n \n""\n\na, b\n', {}, [' ', '', 'a, b']),
        ('id, text\n1, "ab"\n2, c\n', {}, ['ab', 'c']),
    ],
)
def test_tables_with_no_header_one_column_or_spaces(tmp_path, content, options, texts):
    (tmp_path / 'a.tsv').write_text(content)
    assert read(tmp_path / 'a.tsv', **options) == texts


def test_a_pipe_gives_all_its_text_and_is_refused_for_tables():
    code = '''
import sys, fastdata as fd
print(len(fd.pre_tokenize('/dev/stdin', fd.ByteTextTokenizer(), format=sys.argv[1])))'''
    text, table = (
        python(code, o, check=False, input='{"text": "a"}\n' * 200_000) for o in ('text', 'jsonl')
    )
    assert text.stdout == '200000\n'
    assert 'is a pipe' in table.stderr


def test_sources_that_transform_come_in_chunks_or_hold_tuples():
    def upper(block): return {'text': [text.upper() for text in block['text']]}

    assert read(datasets.Dataset.from_dict({'text': ['a']}).with_transform(upper)) == ['A']
    assert read(pd.read_csv(io.StringIO('text\na\nb'), chunksize=1)) == ['a', 'b']
    assert read([('a', 'b')], field=[1, 0]) == ['b', 'a']
    assert read(pd.Series([float('nan')]), nulls='empty') == ['']


def test_missing_files_folders_and_nulls(tmp_path):
    with pytest.raises(FileNotFoundError, match='nope.txt'):
        read_and_prepare_data(tmp_path / 'nope.txt')
    with pytest.raises(FileNotFoundError, match='holds no text files'):
        read_and_prepare_data(tmp_path)
    with pytest.raises(IsADirectoryError): read_lines(tmp_path)
    pq.write_table(pa.table({'text': ['a', None]}), tmp_path / 'a.parquet')
    with pytest.raises(ValueError, match='Row 1 .*a.parquet is missing'):
        read(tmp_path / 'a.parquet')
    assert read(tmp_path / 'a.parquet', nulls='empty') == ['a', '']
    (tmp_path / 'notes.md').write_text('about')
    with pytest.raises(ValueError, match='both tables'): read(tmp_path)


def test_one_long_line_is_read_up_to_the_limit(tmp_path):
    (tmp_path / 'a.txt').write_bytes(b'ok\n' + b'x' * 10**7)
    assert pre_tokenize(tmp_path / 'a.txt', TOK).lens.tolist() == [3, 10**7]
    with (
        patch.object(files, 'MAX_RECORD', 2**22),
        pytest.raises(ValueError, match='line 2: a record passes the limit'),
    ):
        read(tmp_path / 'a.txt')


def test_frames_print_nothing_and_their_parquet_files_open_without_us(tmp_path, capsys):
    (tmp_path / 'a.txt').write_text('hé\nyou\n')
    frame = read_and_prepare_data(tmp_path / 'a.txt')
    assert list(frame) == ['text', 'tokenized', 'lens', 'lens_cum_sum']
    assert capsys.readouterr() == ('', '')
    frame.to_parquet(tmp_path / 'a.parquet')
    code = 'import sys, pandas; print(pandas.read_parquet(sys.argv[1]).tokenized[0].tolist())'
    assert python(code, tmp_path / 'a.parquet').stdout == '[2, 107, 198, 172, 13, 1]\n'


@pytest.mark.parametrize(
    'sep, gap, end', [('\t', '', '\n'), (' ', ' \t', '\r\n'), ('\tX\t', '\t', '\r')]
)
def test_conll_reads_alike_however_it_is_saved(tmp_path, sep, gap, end):
    lines = [f'-DOCSTART-{sep}O', gap, f'Ann{sep}PER', f'#{sep}O', gap, gap, f'#1{sep}NUM']
    (tmp_path / 'a').write_bytes(end.join(lines).encode('utf-8-sig'))
    assert read_conll(tmp_path / 'a') == ([['Ann', '#'], ['#1']], [['PER', 'O'], ['NUM']])


@given(
    st.lists(
        st.lists(
            st.tuples(st.text('#aé=', min_size=1, max_size=3), st.sampled_from(['O', 'B-X'])),
            min_size=1,
        ),
        min_size=1,
    ).filter(lambda o: not o[0][0][0].startswith('#')),
    st.sampled_from(['\t', ' ', ' \t ', '   ']),
    st.sampled_from(['', '# sent_id = 1 a\n', '-DOCSTART- O\n\n']),
)
def test_conll_gives_back_the_sentences_that_were_written(tmp_path_factory, sentences, sep, above):
    path = tmp_path_factory.mktemp('conll') / 'a'
    path.write_bytes(
        '\n'.join(above + ''.join(sep.join(o) + '\n' for o in rows) for rows in sentences).encode()
    )
    assert read_conll(path) == tuple([[o[i] for o in rows] for rows in sentences] for i in (0, 1))


def test_conll_u_skips_comments_and_the_lines_for_ranges_and_empty_nodes(tmp_path):
    rows = [
        '# text = im Haus',
        *(
            '\t'.join([*o.split('/'), *'______'])
            for o in [
                '1-2/im/_/_',
                '1/in/in/ADP',
                '2/dem/der/DET',
                '2.1/x/x/X',
                '3/Ha us/Haus/NOUN',
            ]
        ),
    ]
    (tmp_path / 'a').write_text('\n'.join([*rows, '', *rows]))
    assert read_conll(tmp_path / 'a', 1, 3) == (
        [['in', 'dem', 'Ha us']] * 2,
        [['ADP', 'DET', 'NOUN']] * 2,
    )
    assert read_conll(tmp_path / 'a') == read_conll(tmp_path / 'a', 1, 3)


def test_a_conll_header_or_column_of_numbers_is_not_read_as_words(tmp_path):
    (path := tmp_path / 'a').write_text('Token\tNER_tag\nword\tO\n7\tO\n')
    assert read_conll(path) == ([['word', '7']], [['O', 'O']])
    assert read_conll(path, tag_column=None)[0] == [['word', '7']]
    path.write_text('id\tword\ttag\n1\tEU\tB-ORG\n2\trejects\tO\n')
    with pytest.raises(ValueError, match='word_column=1'): read_conll(path)
    assert read_conll(path, 1) == ([['EU', 'rejects']], [['B-ORG', 'O']])
