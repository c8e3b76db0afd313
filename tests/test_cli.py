"The command line, and what importing the package loads"
import json
import os
import pty
import re
import shlex
import shutil
import subprocess
import sys
import termios
from pathlib import Path

import pandas as pd
import pytest
from helpers import python

import fastdata
from fastdata.cli import main


def test_every_command_works_without_torch_or_fastai(tmp_path, pretrained):
    (tmp_path / 'a.jsonl').write_text('{"body": "Hello world"}\n{"body": "\\u001b[31m"}\n')
    messages = [dict(role='user', content='Hi'), dict(role='assistant', content='Hello')]
    (tmp_path / 'chats.jsonl').write_text(json.dumps(dict(messages=messages)))
    code = '''
import os, sys
from fastdata.cli import main
os.chdir(sys.argv[1])
for command in ('tokenize a.jsonl --out a --field body --tokenizer openai-community/gpt2 --eos', 'merge a a --out b',
                'info b --json', 'show b -n 2', 'cache', 'overlap a b -n 2',
                'tokenize a.jsonl --out parts/ --field body --keep body --where len(body)>5',
                'tokenize chats.jsonl --out chats --chat --tokenizer HuggingFaceTB/SmolLM2-135M-Instruct'):
    assert main(command.split()) == 0
assert not {'torch', 'fastai'} & set(sys.modules)'''
    result = python(code, tmp_path)
    lines = result.stdout.splitlines()
    ids = pretrained('openai-community/gpt2')(['Hello world', '\x1b[31m']).input_ids
    info = json.loads(lines[2])
    assert info['sequences'] == 4
    assert info['tokens'] == 2 * sum(len(row) + 1 for row in ids)
    assert info['length_percentiles']['0%'] == 3
    assert lines[3:5] == ["0\t'Hello world<|endoftext|>'", "1\t'\\x1b[31m<|endoftext|>'"]
    assert 'Tokenizing' not in result.stderr
    assert fastdata.Corpus.open(tmp_path / 'parts').meta['body'].tolist() == ['Hello world']
    chats = fastdata.Corpus.open(tmp_path / 'chats')
    assert chats.tok.text(chats.tokens[chats.scored], specials=True) == 'Hello<|im_end|>'
    with pytest.raises(ValueError, match='chat_dls'): fastdata.lm_dls(tmp_path / 'chats')


@pytest.mark.parametrize('name', ['a.jsonl', 'a.csv', 'a.parquet'])
@pytest.mark.parametrize('condition', [
    'score >= 3', "1 < score <= 4 and language in ('en', 'de')", "not (language == 'en' or score < 2)",
    "'7' in text", 'len(text) > 6 and score != -1', 'score > 2.5'])
def test_a_filter_passes_the_rows_that_python_would(tmp_path, name, condition):
    rows = [dict(id=i, score=i % 6, language=['en', 'de', 'fr', 'nl'][i % 4], text=f'text {i}') for i in range(40)]
    frame = pd.DataFrame(rows)
    frame.to_json(tmp_path / 'a.jsonl', orient='records', lines=True)
    frame.to_csv(tmp_path / 'a.csv', index=False)
    frame.to_parquet(tmp_path / 'a.parquet')
    assert not main(['tokenize', f'{tmp_path}/{name}', '--out', f'{tmp_path}/out', '--keep', 'id',
                     '--where', condition])
    expected = [row['id'] for row in rows if eval(condition, dict(row))]
    assert fastdata.Corpus.open(tmp_path / 'out').meta['id'].tolist() == expected


@pytest.mark.parametrize('condition', ["open('ran', 'w')", 'score >', 'scores > 1', "score > 'a'", 'text'])
def test_a_bad_filter_is_never_run_and_gets_one_line(tmp_path, capsys, monkeypatch, condition):
    monkeypatch.chdir(tmp_path)
    Path('a.jsonl').write_text('{"text": "a", "score": 1}\n')
    assert main(['tokenize', 'a.jsonl', '--out', 'out', '--where', condition]) == 1
    assert len(capsys.readouterr().err.splitlines()) == 1
    assert [path.name for path in tmp_path.glob('[!.]*')] == ['a.jsonl']


@pytest.mark.parametrize(
    'args, status, text',
    [
        ('--version', 0, fastdata.__version__),
        ('tokenize --help', 0, '--scheduler'),
        ('', 2, 'required'),
        ('info nothing', 1, 'no store'),
        ('tokenize nothing --out a', 1, 'No file matches'),
        ('show a --bogus', 2, '--bogus'),
        ('upgrade --help', 0, 'trust'),
        ('upgrade nothing', 1, 'nothing'),
    ],
)
def test_the_installed_command(tmp_path, args, status, text):
    command = Path(sys.executable).with_name('fastdata')
    result = subprocess.run([command, *args.split()], cwd=tmp_path, text=True, capture_output=True)
    assert result.returncode == status
    assert text in (result.stderr if status else result.stdout)
    assert len(result.stderr.splitlines()) == (1 if status else 0)


@pytest.mark.parametrize(('files', 'n_rows'), [
    ({'train.txt': 'a\n', 'test.txt': 'b\n'}, [1, 2]), ({'part-0': '{"text": "a"}\n'}, [1, 1]),
    ({'a.tsv': 'id\ttext\n1\t"a\n2\tb"\n'}, [2, 1]), ({'a.csv': '1,"Hi" there\n2,no\n'}, [2]),
    ({'a.csv': 'text,is_valid\na,False\nb,True\n'}, [1, 2, 2]),
    ({'a.jsonl': '{"text": "a", "is_valid": false}\n{"text": "b", "is_valid": true}\n'}, [1, 2, 2]),
    ({'a.csv': 'text,split\na,dev\nb,train\nc,train\n'}, [2, 3, 3])])
def test_advice_is_given_as_flags_that_work(tmp_path, capsys, files, n_rows):
    for name, text in files.items(): (tmp_path / name).write_text(text)
    sources = [str(tmp_path / name) for name in files]
    command = ['tokenize', '--out', str(tmp_path / 'out')]
    assert main(command + sources) == 1
    offers = re.findall(r'pass (.*?)(?:\. |$)', capsys.readouterr().err.strip())
    for offer, expected in zip(offers, n_rows, strict=True):
        assert main(command + shlex.split(offer) + (sources if offer.startswith('--') else [])) == 0
        assert len(fastdata.Corpus.open(tmp_path / 'out')) == expected


def test_upgrade_keeps_the_original_and_is_done_once(tmp_path, capsys):
    released = Path(__file__).with_name('released') / 'exports' / 'lm.pkl'
    path = Path(shutil.copy(released, tmp_path))
    assert main(['upgrade', str(path)]) == 0
    [original] = set(tmp_path.iterdir()) - {path}
    assert str(original) in capsys.readouterr().out
    assert original.read_bytes() == released.read_bytes()
    assert main(['upgrade', str(path)]) == 0
    assert 'needs no upgrade' in capsys.readouterr().out


def test_text_is_shown_on_a_terminal_that_knows_only_ascii(tmp_path):
    fastdata.ByteTextTokenizer().encode_batch(['naïve café']).save(tmp_path / 'a')
    code = '''
import sys, fastdata as fd, fastdata.cli
fd.BatchDL(fd.LMDataset(fd.Corpus.open(sys.argv[1]), 11)).show_batch()
fastdata.cli.main(['show', sys.argv[1]])'''
    assert (
        python(code, tmp_path / 'a', env=os.environ | dict(PYTHONIOENCODING='ascii')).stdout.count(
            r'a\xefve'
        )
        == 3
    )


def test_clearing_the_cache_spares_other_files(capsys):
    folder = Path(os.environ['FASTDATA_CACHE'])
    fastdata.Corpus.from_seqs([[1]]).save(folder / f"a.txt-{'0' * 16}")
    (folder / 'mine.json').touch()
    assert main(['cache', '--clear']) == 0
    assert 'a.txt' in capsys.readouterr().out
    assert [o.name for o in folder.iterdir()] == ['mine.json']


def test_long_work_shows_a_rate_in_a_terminal_and_nothing_in_a_pipe():
    code = '''
import time, fastdata
fastdata.pre_tokenize((time.sleep(2e-4) or 'x' * 300 for _ in range(8192)), fastdata.ByteTextTokenizer())'''
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    subprocess.run([sys.executable, '-c', code], stderr=terminal, check=True)
    os.write(terminal, b'.')
    assert b'tokens/s' in os.read(screen, 9999)
    assert python(code).stderr == ''


@pytest.mark.parametrize('out', ['out', 'parts/'])
@pytest.mark.parametrize('options, is_noted', [
    ('--eos', True), ('--bos', True), ('', False), ('--eos --unit line', False), ('--eos --unit file', False)])
def test_ends_on_every_line_are_noted_unless_lines_were_asked_for(tmp_path, capsys, out, options, is_noted):
    (tmp_path / 'a.txt').write_text('one\ntwo\n')
    assert not main(f'tokenize {tmp_path}/a.txt --out {tmp_path}/{out} {options}'.split())
    assert ('--unit file' in capsys.readouterr().err) == is_noted


def test_overlap_says_when_the_lines_of_a_store_hide_a_copy(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path('a.txt').write_text(''.join(f'Line {i}\n' for i in range(20)))
    for unit in 'line', 'file': assert not main(f'tokenize a.txt --out {unit} --unit {unit}'.split())
    assert not main('overlap line file'.split())
    assert re.search('100% of the training tokens .* --unit file', capsys.readouterr().err)
    assert not main('overlap file file'.split())
    printed = capsys.readouterr()
    assert '100.00%' in printed.out and not printed.err
