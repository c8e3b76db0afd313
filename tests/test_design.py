"The layers, the public names and the extras"
import ast
import json
import re
import shutil
from graphlib import TopologicalSorter
from importlib import import_module
from inspect import signature
from pathlib import Path

import pytest
from fastai.data.core import DataLoaders
from fastcore.docments import docments
from helpers import python, sentences

import fastdata

ROOT = Path(fastdata.__file__).parent
BELOW = dict(  # each layer may import these, and what they may import
    common='', corpus='common', order='common', sources='common', tokenizers='corpus', upgrade='corpus',
    prepare='sources tokenizers', tasks='tokenizers order', loading='tasks upgrade', learner='loading',
    dls='prepare learner', hf='loading', cli='prepare upgrade', tutorials='tasks')


def reachable(layer):
    return {layer}.union(*map(reachable, BELOW[layer].split()))


@pytest.mark.parametrize('path', [o.relative_to(ROOT) for o in sorted(ROOT.rglob('[a-z]*.py'))], ids=str)
def test_imports_run_one_way(path):
    layer = path.with_suffix('').parts[0]
    for node in ast.parse((ROOT / path).read_text(encoding='utf-8')).body:
        if isinstance(node, ast.ImportFrom) and (node.level or node.module.startswith('fastdata.')):
            target = (*path.parts[:-node.level], *node.module.split('.')) if node.level else node.module.split('.')[1:]
            assert target[0] in reachable(layer)
            if layer == 'tasks' and target[0] == 'tokenizers':
                assert target[1] in ('protocol', 'framing')


def test_no_modules_import_each_other_and_each_has_a_notebook():
    def imported(path):
        for node in ast.parse(path.read_text(encoding='utf-8')).body:
            if isinstance(node, ast.ImportFrom) and node.level:
                yield path.parents[node.level - 1].joinpath(*node.module.split('.')).with_suffix('.py')
    graph = {o: set(imported(o)) for o in ROOT.rglob('[a-z]*.py')}
    notebooks = {ROOT / o.relative_to(ROOT.parent / 'nbs').with_name(f'{o.stem[3:]}.py')
                 for o in (ROOT.parent / 'nbs').rglob('[0-9]*.ipynb')}
    assert set(TopologicalSorter(graph).static_order()) == set(graph) <= notebooks


def test_the_one_call_loaders_share_their_options():
    for name in (o for o in fastdata.__all__ if o.endswith('_dls')):
        found = signature(getattr(fastdata, name)).parameters
        assert {'seq_len', 'valid'} <= set(found), name
        for option in 'bs', 'max_tokens', 'seed', 'device':
            assert found[option].default is None, name


@pytest.mark.parametrize('name', [o for o in fastdata.__all__ if o.endswith(('_dls', 'Loader', 'BatchDL'))])
def test_every_option_shows_in_the_signature_with_its_type_and_meaning(name):
    meanings = docments(getattr(fastdata, name))
    for option in signature(getattr(fastdata, name)).parameters.values():
        assert option.kind is not option.VAR_KEYWORD
        assert option.annotation not in ('Any', option.empty), option.name
        assert meanings[option.name], option.name


def test_internals_stay_out_of_dir():
    dls = fastdata.lm_dls(sentences(40), 16, pack=True)
    stock = DataLoaders.from_dsets([(1, 2)] * 4, bs=2)
    ours = {name for name in set(dir(dls)) - set(dir(stock)) if not name.startswith('_')}
    assert {'tok', 'vocab_size', 'padding', 'state_dict', 'as_dict'} <= ours
    assert not ours & {'build', 'arrays', 'plan', 'options', 'signature', 'saved_values', 'restore', 'callbacks'}


def test_a_kernel_runs_the_new_code_of_a_callee_in_another_file(tmp_path, monkeypatch):
    monkeypatch.delenv('NUMBA_CACHE_DIR', raising=False)  # which `make test-bounds` sets
    package = shutil.copytree(ROOT, tmp_path / 'fastdata', ignore=shutil.ignore_patterns('__pycache__'))
    code = f"""import sys; sys.path.insert(0, {str(tmp_path)!r})
import numpy as np
from fastdata.order.mixing import Schedule, mixed_rows
print(mixed_rows(Schedule.of({{0: [1]}}), np.array([1000]), np.array([True]), np.arange(4), 0)[2])"""
    before = python(code).stdout
    assert list(package.rglob('*mixed_rows*.nbi'))
    draws = package / 'order' / 'draws.py'
    draws.write_text(draws.read_text().replace('0x9E3779B97F4A7C15', '0x9E3779B97F4A7C17'))
    assert python(code).stdout != before


def test_public_names_resolve_and_shadow_nothing_of_fastai():
    theirs = vars(import_module('fastai.text.all'))
    assert [getattr(fastdata, o).__name__ for o in fastdata.__all__] == fastdata.__all__
    assert not set(fastdata.__all__) & set(theirs)


def test_stored_outputs_hold_no_warnings_progress_bars_or_local_paths():
    for path in (ROOT.parent / 'nbs').rglob('*.ipynb'):
        for output in (o for cell in json.loads(path.read_bytes())['cells'] for o in cell.get('outputs', ())):
            text = ''.join(output.get('text', output.get('data', {}).get('text/plain', '')))
            assert output.get('name') != 'stderr' and not re.search('█|site-packages|/tmp/', text), path


def test_tokenizing_needs_no_torch_and_the_core_no_extras_or_compiler():
    python('''
import os, sys
os.environ['PATH'] = ''
for name in 'tokenizers transformers datasets gigatoken tokie dask distributed accelerate'.split():
    sys.modules[name] = None
import fastdata
corpus = fastdata.pre_tokenize(['a b', 'c'], fastdata.VocabTokenizer())
assert corpus.tok.decode(corpus[0]) == 'a b' and not {'torch', 'fastai'} & set(sys.modules)
from fastdata import *
assert len(bert_dls(['One.\\nTwo.'] * 20, 16).one_batch()) == 5
for needs_extra in HFTokenizer, hub_dataset:
    try: needs_extra('name')
    except ImportError as e: assert 'hf extra' in str(e)
    else: raise AssertionError
''')


def test_a_report_of_lost_data_names_the_users_own_line():
    with pytest.warns(fastdata.DataWarning, match='were cut') as caught:
        fastdata.classification_dls((['a b c d', 'e f g h'], ['x', 'y']), seq_len=3, valid=0)
    assert caught.pop(fastdata.DataWarning).filename == __file__


def test_the_reference_has_each_public_name_once():
    pages = ''.join(path.read_text() for path in (ROOT.parent / 'nbs' / 'reference').glob('*.ipynb'))
    assert sorted(re.findall(r'"show_doc\((\w+)\)', pages)) == sorted([*fastdata.__all__, 'HFTrainer'])
