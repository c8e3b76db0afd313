"The layers, the public names and the extras"
import ast
import json
import re
from graphlib import TopologicalSorter
from importlib import import_module
from inspect import signature
from pathlib import Path

import pytest
from helpers import listed, python

import fastdata

ROOT = Path(fastdata.__file__).parent
MAY_IMPORT = dict(common='', corpus='common', order='common', tokenizers='common corpus',
                  prepare='common corpus tokenizers', tasks='common corpus order', cli='common prepare',
                  train='common corpus order tokenizers prepare tasks', tutorials='tasks')


@pytest.mark.parametrize('path', [o.relative_to(ROOT) for o in sorted(ROOT.rglob('[a-z]*.py'))], ids=str)
def test_imports_run_one_way(path):
    layer = path.with_suffix('').parts[0]
    for node in ast.walk(ast.parse((ROOT / path).read_text(encoding='utf-8'))):
        if isinstance(node, ast.ImportFrom) and (node.level or node.module.startswith('fastdata.')):
            target = (*path.parts[:-node.level], *node.module.split('.')) if node.level else node.module.split('.')[1:]
            assert target[0] in (layer, *MAY_IMPORT[layer].split())


def test_no_modules_import_each_other_and_each_has_a_notebook():
    def imported(path):
        for node in ast.walk(ast.parse(path.read_text(encoding='utf-8'))):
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
        shared = ['bs', 'max_tokens', 'seed', 'device'] + ['tok'] * (name != 'twin_dls')
        assert [found[o].default for o in shared] == [None] * len(shared), name


def test_public_names_resolve_and_shadow_nothing_of_fastai():
    theirs = vars(import_module('fastai.text.all'))
    assert [getattr(fastdata, o).__name__ for o in fastdata.__all__] == fastdata.__all__
    assert not set(fastdata.__all__) & set(theirs)


def test_the_task_in_the_contributing_guide_works(capsys):
    exec((ROOT.parent / 'CONTRIBUTING.md').read_text().split('```python')[1].split('```')[0], names := {})
    dl = names['dl']
    resumed = dl.new(num_workers=1)
    resumed.load_state_dict(dl.state_dict())
    assert 'target:' in capsys.readouterr().out and listed(resumed) == listed(dl) != listed(dl)


def test_stored_outputs_hold_no_warnings_progress_bars_or_local_paths():
    for path in (ROOT.parent / 'nbs').rglob('*.ipynb'):
        for output in (o for cell in json.loads(path.read_bytes())['cells'] for o in cell.get('outputs', ())):
            text = ''.join(output.get('text', output.get('data', {}).get('text/plain', '')))
            assert output.get('name') != 'stderr' and not re.search('█|site-packages|/tmp/', text), path


def test_p25_tokenizing_needs_no_torch_and_the_core_no_extras_or_compiler():
    python('''
import os, sys
os.environ['PATH'] = ''
for name in 'tokenizers transformers datasets gigatoken dask distributed accelerate'.split(): sys.modules[name] = None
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
