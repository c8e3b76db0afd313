"Mutated files, under a cap on memory and time: each gives a result that holds together, or a clear error"

import csv
import json
import random
import re
import resource
import signal
import struct
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

import fastdata as fd

BITS = [b'\0', b'\xff' * 8, b'\n', b'\t', b'"', b',', b' ', b'[' * 2000, b'-1', b'1e999', b'null',
        b'{}', b'[]', b'9' * 30, b'true', b'\r', b'\\ud800']
ROWS = ['a b c', 'd', '', 'e f']


def mutated(data, rng):
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        new = rng.choice([*BITS, *[rng.randbytes(1)] * 9])
        data = data[:at] + new + data[at + rng.choice([0, len(new), len(new), len(new), 4]):]
    return data


DTYPES = {1: 'u1', 2: 'i1', 3: '<i2', 4: '<i4', 5: '<i8', 8: '<u2'}


def store(path):
    "A store that opens has the rows that Megatron's layout gives its bytes"
    corpus = fd.Corpus.open(path.with_suffix(''))
    rows = [row.tolist() for row in corpus]
    index = path.with_suffix('.idx').read_bytes()
    code, n_rows, n_edges = struct.unpack_from('<BQQ', index, 17)
    lengths = struct.unpack_from(f'<{n_rows}i', index, 34)
    starts = struct.unpack_from(f'<{n_rows}q', index, 34 + 4 * n_rows)
    data = path.with_suffix('.bin').read_bytes()
    assert rows == [np.frombuffer(data, DTYPES[code], length, start).tolist()
                    for start, length in zip(starts, lengths)]
    assert corpus.docs.tolist() == list(struct.unpack_from(f'<{n_edges}q', index, 34 + 12 * n_rows))
    if corpus.tok: corpus.tok.decode(corpus.tokens)  # may only raise an error that names the store
    return corpus


def sealed_store(path): assert store(path).tokens.tolist() == [4, 5, 6, 7, 8, 9]


def conll(path):
    "Each word is on a line with its tag, in order, and every other line has a reason to be left out"
    words, tags = fd.read_conll(path)
    pairs = [pair for sentence in zip(words, tags) for pair in zip(*sentence)]
    assert all(word and tag for word, tag in pairs)
    for line in path.read_text(encoding='utf-8-sig').split('\n'):
        is_range = re.match(r'\s*\d+[.-]\d+\s', line)
        if is_range or not line.strip(): continue
        if pairs and all(cell in line for cell in pairs[0]): pairs.pop(0)
        else: assert re.match(r'\s|#|\S+ *\t *\t', line), line  # a comment, or a blank word
    assert not pairs


def vocabulary(path):
    "No token is there twice, and none is made up"
    vocab = fd.Vocab.load(path)
    assert len(set(vocab.itos)) == len(vocab)
    text = path.read_text(encoding='utf-8-sig')
    words = [word for word in vocab.itos if word.isalnum() and word.isascii()]
    assert all(word in text.replace('"', '') for word in words) or '\\' in text


def texts_in(path):
    tok = fd.ByteTextTokenizer()
    return [tok.decode(ids) for ids in fd.pre_tokenize(path, tok)]


def delimited(path):
    "Under a header that is whole, the texts are those that the csv module reads"
    texts = texts_in(path)
    with open(path, encoding='utf-8') as file: header, *rows = csv.reader(file)
    if header == ['id', 'text']: assert texts == [row[1] for row in rows if ''.join(row).strip()]


def json_lines(path):
    texts = texts_in(path)
    records = records_in(path.read_text(encoding='utf-8').strip())
    assert texts == [value for record in records for key, value in record.items()
                     if key.strip().lower() == 'text']


def records_in(text):
    while text:
        record, end = json.JSONDecoder().raw_decode(text)
        yield record
        text = text[end:].strip()


def json_array(path):
    texts = texts_in(path)
    assert texts == [value for record in json.loads(path.read_bytes())
                     for key, value in record.items() if key.strip().lower() == 'text']


CASES = {'bare.idx': store, 'a.idx': sealed_store, 'a.json': sealed_store, 'a.conll': conll,
         'a.conllu': conll, 'counts.txt': vocabulary, 'vocab.json': vocabulary, 'a.csv': delimited,
         'a.jsonl': json_lines, 'array.json': json_array}
FILES = {
    'a.conll': 'Ann\tPER\nran\tO\n\nSo\tO\n',
    'a.conllu': '# text = im\n' + ''.join(line + '\t_' * 6 + '\n' for line in (
        '1-2\tim\t_\t_', '1\tin\t_\tADP', '2\tdem\t_\tDET')),
    'counts.txt': 'token,count\nthe,9\n",",7\ncat,2\n',
    'a.csv': 'id,text\n1,"a,\nb"\n2,c\n',
    'a.jsonl': '{"text": "a"}\n{"text": "b", "n": [1]}\n',
    'array.json': '[\n {"text": "a"},\n {"text": "b", "n": [1]}\n]',
}


def fuzz(folder, name, rounds):
    tok = fd.VocabTokenizer().fit(ROWS)
    for prefix in 'a', 'bare': tok.encode_batch(ROWS).save(folder / prefix)
    (folder / 'bare.json').unlink()
    tok.vocab.save(folder / 'vocab.json')
    for file, text in FILES.items(): (folder / file).write_text(text)
    path = folder / name
    CASES[name](path)
    clean = path.read_bytes()
    rng = random.Random(0)
    refused = 0
    room = psutil.Process().memory_info().vms + 2**32
    resource.setrlimit(resource.RLIMIT_AS, (room, room))
    for _ in range(rounds):
        data = mutated(clean, rng)
        path.write_bytes(data)
        print(data[:300], flush=True)
        signal.alarm(20)
        try: CASES[name](path)
        except (ValueError, TypeError) as e:
            assert type(e) in (ValueError, TypeError), repr(e)
            assert str(path.with_suffix('')) in str(e), repr(e)
            refused += 1
    assert 0 < refused < rounds  # both the checks of errors and those of results were reached


@pytest.mark.parametrize('name', CASES)
def test_a_mutated_file_never_crashes_its_reader(tmp_path, name):
    from helpers import python

    result = python(
        'import sys, test_fuzz; test_fuzz.fuzz(test_fuzz.Path(sys.argv[1]), sys.argv[2], 1000)',
        tmp_path,
        name,
        check=False,
    )
    assert result.returncode == 0, (result.stdout.splitlines()[-1:], result.stderr[-1500:])


if __name__ == '__main__': fuzz(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
