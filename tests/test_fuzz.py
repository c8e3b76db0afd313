"Mutated files, under a cap on memory and time: each gives a result that holds together, or a clear error"
import random
import resource
import signal
import sys
from pathlib import Path

import psutil
import pytest

import fastdata as fd

BITS = [b'\0', b'\xff' * 8, b'\n', b'\t', b'"', b',', b' ', b'[' * 2000, b'-1', b'1e999', b'null', b'{}', b'[]',
        b'9' * 30,
        b'true', b'\r', b'\\ud800']
ROWS = ['a b c', 'd', '', 'e f']


def mutated(data, rng):
    for _ in range(rng.randint(1, 3)):
        at, new = rng.randrange(len(data) + 1), rng.choice([*BITS, *[rng.randbytes(1)] * 9])
        data = data[:at] + new + data[at + rng.choice([0, len(new), len(new), len(new), 4]):]
    return data


def store(path):
    corpus = fd.Corpus.open(path.with_suffix(''))
    assert corpus.tokens.tolist() == [o for row in corpus for o in row] == [4, 5, 6, 7, 8, 9] or path.stem == 'bare'
    assert corpus.lens.sum() == corpus.n_tokens and corpus.docs[-1] == len(corpus)
    if corpus.tok: assert isinstance(corpus.tok.decode(corpus.tokens), str)


def conll(path):
    words, tags = fd.read_conll(path)
    assert [len(o) for o in words] == [len(o) for o in tags] and all(all(o) for o in words + tags)


def vocabulary(path):
    vocab = fd.Vocab.load(path)
    assert [vocab[o] for o in vocab.itos] == list(range(len(vocab))) and vocab.summary()


def table(path): assert len(fd.pre_tokenize(path, fd.ByteTextTokenizer())) <= path.read_bytes().count(b'\n') + 9


CASES = {'bare.idx': store, 'a.idx': store, 'a.json': store, 'a.conll': conll, 'counts.txt': vocabulary,
         'vocab.json': vocabulary, 'a.csv': table, 'a.jsonl': table}


def fuzz(folder, name, rounds):
    tok = fd.VocabTokenizer().fit(ROWS)
    for prefix in 'a', 'bare': tok.encode_batch(ROWS).save(folder / prefix)
    (folder / 'bare.json').unlink()
    tok.vocab.save(folder / 'vocab.json')
    for file, text in {'a.conll': 'Ann\tPER\nran\tO\n\nSo\tO\n', 'counts.txt': 'token,count\nthe,9\n",",7\ncat,2\n',
                       'a.csv': 'id,text\n1,"a,\nb"\n2,c\n',
                       'a.jsonl': '{"text": "a"}\n{"text": "b", "n": [1]}\n'}.items():
        (folder / file).write_text(text)
    path, rng, refused = folder / name, random.Random(0), 0
    CASES[name](path)
    clean, room = path.read_bytes(), psutil.Process().memory_info().vms + 2**32
    resource.setrlimit(resource.RLIMIT_AS, (room, room))
    for _ in range(rounds):
        path.write_bytes(data := mutated(clean, rng))
        print(data[:300], flush=True)
        signal.alarm(20)
        try: CASES[name](path)
        except ValueError as e:
            assert type(e) is ValueError and path.stem in str(e), repr(e)
            refused += 1
    assert 0 < refused <= rounds


@pytest.mark.parametrize('name', CASES)
def test_a_mutated_file_never_crashes_its_reader(tmp_path, name):
    from helpers import python
    result = python('import sys, test_fuzz; test_fuzz.fuzz(test_fuzz.Path(sys.argv[1]), sys.argv[2], 1500)', tmp_path,
                    name, check=False)
    assert result.returncode == 0, (result.stdout.splitlines()[-1:], result.stderr[-1500:])


if __name__ == '__main__': fuzz(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
