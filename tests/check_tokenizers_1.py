"""fastdata with tokenizers 1.0 and no transformers, which needs an environment of its own.

python tests/check_tokenizers_1.py write FOLDER   # in the development environment
python tests/check_tokenizers_1.py check FOLDER   # beside tokenizers 1.0
python tests/check_tokenizers_1.py reopen FOLDER  # in the development environment again
"""
import json
import pickle
import sys
from importlib.util import find_spec
from pathlib import Path

import tokenizers

from fastdata import Corpus, HFTokenizer, pre_tokenize


def rows_of(corpus): return [row.tolist() for row in corpus]


def write(folder):
    "Each family's `tokenizer.json`, a store, and what tokenizers 0.23 makes of them"
    from tokenizer_zoo import ENGLISH, FAMILIES, SCRIPTS, reference
    texts = [*SCRIPTS, '', *(f'x{"0" * n} ({"a" * n}' for n in range(20)), *ENGLISH.split('\n\n')[:200]]
    for family in FAMILIES:
        (folder / family).mkdir(parents=True, exist_ok=True)
        theirs = reference(family)
        theirs.enable_truncation(4)
        theirs.save(str(folder / family / 'tokenizer.json'))
        tok = HFTokenizer(folder / family / 'tokenizer.json')
        store = pre_tokenize(texts, tok, folder / family / 'old')
        facts = dict(
            texts=texts,
            ids=rows_of(store),
            framing=tok.framing.describe(),
            style=tok.marks.style,
            decoded=tok.text(store[0]),
        )
        (folder / family / 'facts.json').write_text(json.dumps(facts))


def families(folder):
    found = sorted(folder.glob('*/facts.json'))
    assert found, f'Run `write` on {folder} first'
    for path in found:
        yield path.parent, json.loads(path.read_text())
        print(path.parent.name, 'passed')


def check(folder):
    assert not tokenizers.__version__.startswith('0.')
    assert find_spec('transformers') is None
    for family, facts in families(folder):
        path = family / 'tokenizer.json'
        theirs = tokenizers.Tokenizer.from_file(path)
        own = theirs.compile().encode_batch(
            facts['texts'], add_special_tokens=False, truncation=None
        )
        expected = [row.ids for row in own]
        assert rows_of(pre_tokenize(facts['texts'], path, family / 'new')) == expected
        restored = Corpus.open(family / 'old').tok
        for tok in HFTokenizer(path), HFTokenizer(theirs), pickle.loads(pickle.dumps(restored)):
            assert rows_of(tok.encode_batch(facts['texts'])) == expected
            assert tok.framing.describe() == facts['framing']
            assert tok.marks.style == facts['style']
            assert tok.text(facts['ids'][0]) == facts['decoded']
    assert 'torch' not in sys.modules


def reopen(folder):
    "A store written beside tokenizers 1.0 can be trained on beside transformers"
    for family, facts in families(folder):
        assert rows_of(Corpus.open(family / 'new').tok.encode_batch(facts['texts'])) == facts['ids']


if __name__ == '__main__':
    step, folder = sys.argv[1:]
    dict(write=write, check=check, reopen=reopen)[step](Path(folder))
