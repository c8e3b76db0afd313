"Kept columns, filters and whole records are the same from every kind of table"
import io
import json
import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import datasets
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import fastdata as fd
from fastdata.sources import files, records, texts
from fastdata.sources.core import Reading, Source
from fastdata.sources.selection import Selection, joined_columns
from fastdata.sources.validation import plan_splits
from fastdata.sources.whole_records import records_of

KINDS = ['jsonl', 'json', 'parquet', 'frame', 'arrow', 'hub', 'streamed', 'list', 'generator',
         'open file', 'columns']


def json_lines(rows): return ''.join(json.dumps(row) + '\n' for row in rows)


def saved_as(kind, rows, folder):
    "A source of `rows`, and the options that read it"
    path = folder / f'a.{kind}'
    if kind in ('jsonl', 'json'):
        path.write_text(json_lines(rows) if kind == 'jsonl' else json.dumps(rows, indent=1))
        return path, Reading()
    if kind == 'open file': return io.StringIO(json_lines(rows)), Reading(format='jsonl')
    if kind in ('list', 'generator'): return rows if kind == 'list' else iter(rows), Reading()
    table = pa.Table.from_struct_array(pa.array(rows))
    if kind == 'parquet': pq.write_table(table, path, row_group_size=70)
    if kind == 'csv': table.to_pandas().to_csv(path, index=False)
    makers = {'frame': table.to_pandas, 'arrow': lambda: table, 'columns': table.to_pydict,
              'hub': lambda: datasets.Dataset(table),
              'streamed': lambda: datasets.Dataset(table).to_iterable_dataset()}
    return makers[kind]() if kind in makers else path, Reading()


def web_pages(n=300):
    "The score is whole at first, and is sometimes missing. Rows of spam may have no text."
    rng = random.Random(0)
    rows = []
    for i in range(n):
        row = {'id': f'{i:03}', 'lang': rng.choice(['en', 'de', 'spam']), 'text': f'page\n{i}\n' * 3}
        if i % 7: row['score'] = rng.randint(0, 11) + (0.5 if i > n // 2 else 0)
        if row['lang'] == 'spam' and i % 2: row['text'] = None
        rows.append(row)
    return rows


GOOD = (pc.field('score') > 3) & pc.field('lang').isin(['en', 'de'])
def is_good(row): return row.get('score', 0) > 3 and row['lang'] != 'spam'


@pytest.fixture
def small_blocks(monkeypatch):
    for module in files, records, texts: monkeypatch.setattr(module, 'BLOCK', 2**9)


def documents(source):
    "Each document's text with its kept columns"
    stream = list(texts.portions(source.texts(), 2**8))
    found = []
    for part in stream:
        for i, string in enumerate(part.strings.to_pylist()):
            if part.opens is None or part.opens[i]: found.append('')
            found[-1] += string
    return list(zip(found, joined_columns([o.kept for o in stream]).to_pylist(), strict=True))


@pytest.mark.parametrize('sentences', [None, 'lines'])
@pytest.mark.parametrize('kind', [*KINDS, 'csv'])
def test_the_rows_that_pass_come_with_their_columns(tmp_path, small_blocks, kind, sentences):
    rows = web_pages()
    data, reading = saved_as(kind, rows, tmp_path)
    keep = ('score',) if kind == 'csv' else ('id', 'score')
    source = Source(data, replace(reading, sentences=sentences), selection=Selection(keep, GOOD))
    assert documents(source) == [(row['text'], {name: row[name] for name in keep})
                                 for row in rows if is_good(row)]


@pytest.mark.parametrize('kind', ['jsonl', 'parquet', 'csv'])
def test_a_store_made_in_parts_has_the_rows_that_pass_and_their_columns(tmp_path, kind):
    rows = web_pages()
    path, _ = saved_as(kind, rows, tmp_path)
    tok = fd.ByteTextTokenizer()
    with ThreadPoolExecutor(1) as pool:
        corpus = fd.pre_tokenize(path, tok, f'{tmp_path}/parts/', keep=('id', 'score'), where=GOOD,
                                 executor=pool, part_size=500)
    wanted = list(filter(is_good, rows))
    assert [tok.decode(ids) for ids in corpus] == [row['text'] for row in wanted]
    assert corpus.meta.to_dict('records') == [dict(id=o['id'], score=o['score']) for o in wanted]


@pytest.mark.parametrize('kind', KINDS)
def test_whole_records_are_filtered_alike(tmp_path, kind):
    rows = web_pages(1500)
    blocks = list(records_of(Source(*saved_as(kind, rows, tmp_path), selection=Selection('id', GOOD))))
    wanted = list(filter(is_good, rows))
    assert [value for block in blocks for value in block.values] == wanted
    assert joined_columns([o.kept for o in blocks])['id'].to_pylist() == [o['id'] for o in wanted]


@pytest.mark.parametrize('kind', ['jsonl', 'parquet', 'list'])
def test_nested_and_missing_values_are_kept(tmp_path, kind):
    rows = [{'text': 'a'}, {'text': 'b', 'meta': {'url': 'x', 'n': 1}}, {'text': 'c', 'meta': {'n': 2}}]
    data, _ = saved_as(kind, rows, tmp_path)
    assert documents(Source(data, selection=Selection('meta.url'))) == [
        ('a', {'meta.url': None}), ('b', {'meta.url': 'x'}), ('c', {'meta.url': None})]
    [passed] = Source(data, selection=Selection(where=pc.field('meta', 'n') == 2)).texts()
    assert passed.strings.to_pylist() == ['c']


def test_ids_in_a_csv_keep_their_zeros_and_their_digits(tmp_path, small_blocks):
    ids = [str(i) for i in range(200)] + ['007', '9' * 25]
    (tmp_path / 'a.csv').write_text('id,text\n' + ''.join(f'{i},some text\n' for i in ids))
    found = documents(Source(tmp_path / 'a.csv', selection=Selection('id')))
    assert [kept['id'] for _, kept in found] == ids


def test_a_missing_text_that_passes_is_named_by_its_row_in_the_source():
    df = pd.DataFrame({'text': [None, 'a', None], 'n': [0, 1, 2]})
    with pytest.raises(ValueError, match="Row 2 of 'text' is missing"):
        list(Source(df, selection=Selection(where=pc.field('n') > 0)).texts())


@pytest.mark.parametrize('read', [Source.texts, records_of])
@pytest.mark.parametrize(('options', 'message'), [
    (dict(keep='idd'), "no column 'idd'"), (dict(keep=[3]), 'names of columns'),
    (dict(where='score > 3'), 'PyArrow expression'),
    (dict(where=pc.field('scroe') > 3), 'scroe'), (dict(where=pc.field('lang') > 3), 'lang.*string'),
    (dict(where=pc.field('score')), 'cannot be applied')])
def test_a_mistaken_selection_is_refused(tmp_path, read, options, message):
    data, _ = saved_as('jsonl', web_pages(9)[1:], tmp_path)
    with pytest.raises((ValueError, TypeError), match=message):
        list(read(Source(data, selection=Selection(**options))))


def test_filters_that_print_alike_have_different_fingerprints():
    def among(middle): return Selection(where=pc.field('id').isin([*range(500), middle, *range(500)]))
    assert among(-1).fingerprint() != among(-2).fingerprint()
    assert among(-1).fingerprint() == pickle.loads(pickle.dumps(among(-1))).fingerprint()


def test_marks_and_splitters_count_the_rows_that_pass():
    df = pd.DataFrame({'text': list('abcd'), 'n': [0, 1, 1, 1], 'is_valid': [False, False, True, False]})
    for valid in None, lambda rows: (rows.index[rows.text != 'c'], rows.index[rows.text == 'c']):
        plan = plan_splits(df, valid, selection=Selection(where=pc.field('n') == 1))
        train, held_out = plan.rows(pa.array(list('bcd')), 0, 3)
        assert (train.tolist(), held_out.tolist()) == ([0, 2], [1])


# Whole records

@pytest.mark.parametrize('top', ['Instruction,Input ,OUTPUT', 'instruction, input, output',
                                 'sep=,\ninstruction,input,output', 'My data\n\ninstruction,input,output'])
def test_a_table_of_prompts_is_read_as_spreadsheets_save_it(tmp_path, top):
    (tmp_path / 'a.csv').write_text(f'{top}\na,b,c\n')
    [records] = records_of(Source(tmp_path / 'a.csv'))
    assert records.values == [dict(instruction='a', input='b', output='c')]


CALL = {'role': 'assistant', 'tool_calls': [{'function': {'name': 'f', 'arguments': {'x': 1}}}]}
CHATS = [{'messages': [{'role': 'user', 'content': 'Hi'}]},
         {'messages': [{'role': 'user', 'content': 'Go'}, CALL], 'tools': [{'name': 'f'}]}]


def values_in(*args, **options):
    return [value for block in records_of(Source(*args, **options)) for value in block.values]


@pytest.mark.parametrize('kind', [kind for kind in KINDS if kind != 'columns'])
def test_records_gain_no_keys_from_their_neighbours(tmp_path, kind):
    assert values_in(*saved_as(kind, CHATS, tmp_path)) == CHATS


@pytest.mark.parametrize('kind', ['jsonl', 'json', 'list', 'open file'])
def test_records_that_arrow_cannot_hold_come_as_they_were_written(tmp_path, kind):
    rows = [{'content': 'a', 'n': 2**70}, {'content': [{'text': 'b'}]}, {'content': None}]
    assert values_in(*saved_as(kind, rows, tmp_path)) == rows


def test_a_part_of_a_file_names_the_lines_of_the_whole(tmp_path):
    path = tmp_path / 'a.jsonl'
    path.write_text('{"n": 1}\n\n{"n": 3}\n{"n": 4}\n{"n": 5\n')
    whole = Source(path)
    [block] = records_of(whole.with_files([replace(whole.files[0], start=10, stop=28)]))
    assert block.values == [{'n': 3}, {'n': 4}]
    assert block.place(1) == f'{path}, line 4'
    with pytest.raises(ValueError, match='a.jsonl, line 5: expected a JSON object'): values_in(path)


def test_records_of_a_csv_are_its_cells(tmp_path):
    (tmp_path / 'a.csv').write_text('prompt;completion\n"1, 2";3\n')
    assert values_in(tmp_path / 'a.csv') == [{'prompt': '1, 2', 'completion': '3'}]


def test_records_follow_the_rule_for_splits(tmp_path):
    for name in 'train', 'dev', 'test': (tmp_path / f'{name}.jsonl').write_text(json_lines([{'a': name}]))
    with pytest.raises(ValueError, match='holds splits'): values_in(tmp_path)
    plan = plan_splits(tmp_path, None)
    assert [values_in(plan.source), values_in(plan.held_out)] == [[{'a': 'train'}], [{'a': 'dev'}]]
