"What users stored with version 0.1.0 opens, and gives the same results"
import json
import pickle
import pickletools
import shutil
from zipfile import ZipFile

import pandas as pd
import pytest
import released_cases as cases
import released_subclasses
import torch
from fastai.learner import load_learner
from helpers import python
from tokenizers import Tokenizer, processors

import fastdata as fd
from fastdata.upgrade import upgrade

pytestmark = pytest.mark.filterwarnings('ignore:load_learner')
EXPECTED = json.loads((cases.FOLDER / 'expected.json').read_text())
EXPORTS = sorted(path.stem for path in (cases.FOLDER / 'exports').iterdir())


@pytest.fixture
def released(tmp_path, monkeypatch):
    "A copy of the files, as the working folder"
    monkeypatch.chdir(shutil.copytree(cases.FOLDER, tmp_path / 'released'))


def rows_of(corpus):
    return [row.tolist() for row in corpus]


def our_modules_in(data):
    strings = (str(argument) for _, argument, _ in pickletools.genops(data))
    return {text.split()[0] for text in strings if text.startswith(('fastdata ', 'fastdata.'))}


@pytest.mark.parametrize('name', cases.TOKENIZERS)
def test_a_store_has_its_rows_and_a_tokenizer_that_makes_them_again(name):
    corpus = fd.Corpus.open(cases.FOLDER / 'stores' / name)
    assert rows_of(corpus) == EXPECTED[f'store {name}']
    assert rows_of(corpus.tok.encode_batch(cases.sentences(6))) == EXPECTED[f'store {name}']


def test_a_store_of_bare_ids_keeps_its_documents():
    corpus = fd.Corpus.open(cases.FOLDER / 'stores' / 'ids')
    assert rows_of(corpus) == [[1, 2], [70_000], []]
    assert corpus.docs.tolist() == [0, 2, 3]


def test_a_vocabulary_file_loads():
    vocab = fd.Vocab.load(cases.FOLDER / 'vocab.json')
    assert vocab.describe() == cases.TOKENIZERS['words']().vocab.describe()


def test_a_parquet_frame_has_its_tokens_and_tokenizer():
    fd.read_and_prepare_data  # noqa: B018 (loading it registers the column's type)
    frame = pd.read_parquet(cases.FOLDER / 'frame.parquet')
    assert rows_of(frame.tokenized) == EXPECTED['store words']
    assert frame.tokenized.array.corpus.tok.decode(frame.tokenized[0]) == frame.text[0]


@pytest.mark.parametrize('name', cases.LOADERS)
def test_a_loader_state_goes_on_with_the_same_batches(name):
    dl = cases.LOADERS[name]()
    dl.load_state_dict(EXPECTED[f'state {name}']['state'])
    assert cases.following(dl) == EXPECTED[f'state {name}']['batches']


def test_a_state_of_other_data_is_refused_with_its_version():
    dl = fd.BatchDL(cases.Parity(range(1, 25), shift=1), 4, shuffle=True)
    with pytest.raises(ValueError, match='data was .* saved by fastdata 0.1.0'):
        dl.load_state_dict(EXPECTED['state own']['state'])


@pytest.mark.parametrize('name, options, templates', [
    ('bert', dict(seq_len=24), dict(single='[CLS] $A [SEP]', pair='[CLS] $A [SEP] $B [SEP]')),
    ('mlm', dict(seq_len=8), dict(single='$A [SEP] [CLS]'))])
def test_a_state_of_rows_that_are_now_framed_otherwise_is_refused(name, options, templates):
    backend = Tokenizer.from_str(cases.subword_tok().spec['definition'])
    backend.post_processor = processors.TemplateProcessing(
        **templates, special_tokens=[('[CLS]', 2), ('[SEP]', 3)])
    dls = getattr(fd, f'{name}_dls')(cases.sentences(), tok=backend, **options, **cases.CPU)
    state = dls.state_dict()
    as_released = {key: state[key] for key in ('seed', 'epoch', 'step', 'of')}
    with pytest.raises(ValueError, match='0.1.0, which framed rows with CLS and SEP'):
        dls.load_state_dict(as_released)


def test_a_checkpoint_ends_with_the_weights_of_an_unbroken_run(released):
    assert cases.resumable_run('checkpoint.pt') == pytest.approx(EXPECTED['checkpoint'], abs=1e-5)
    assert torch.load('checkpoint.pt')['epoch'] == 3


@pytest.mark.parametrize('name', EXPORTS)
def test_an_upgraded_export_predicts_the_same(released, name):
    original = upgrade(f'exports/{name}.pkl')
    assert original.read_bytes() == (cases.FOLDER / 'exports' / f'{name}.pkl').read_bytes()
    found = cases.predictions(load_learner(f'exports/{name}.pkl'), name)
    expected = EXPECTED[f'export {name}']
    assert found == (expected if name == 'stock' else pytest.approx(expected, abs=2e-4))
    with ZipFile(f'exports/{name}.pkl') as archive:
        data = archive.read(next(entry for entry in archive.namelist() if entry.endswith('data.pkl')))
    assert our_modules_in(data) == {'fastdata'}
    assert upgrade(f'exports/{name}.pkl') is None


@pytest.mark.parametrize('name, items', [
    ('lm', cases.sentences()), ('bert', cases.sentences()), ('tagging', cases.tagged()),
    ('prompts', dict(q=['a cat'], a=['sat'])), ('translation', dict(src=['a cat'], trg=['sat'])),
    ('classification', dict(text=['a cat'], label=['b']))])
def test_an_upgraded_export_reads_labelled_test_sets(released, name, items):
    upgrade(f'exports/{name}.pkl')
    old, new = load_learner(f'exports/{name}.pkl').dls, cases.DLS[name]()
    assert cases.listed(old.test_dl(items, with_labels=True)) == cases.listed(new.test_dl(items, with_labels=True))


def test_an_export_that_was_not_upgraded_names_the_command(released):
    code = f"from fastai.learner import load_learner; load_learner({str(cases.FOLDER / 'exports/lm.pkl')!r})"
    said = python(f"import warnings; warnings.simplefilter('default'); {code}", check=False).stderr
    assert 'fastdata upgrade FILE' in said


def test_other_pickles_upgrade_whole(released):
    upgrade('objects.pkl')
    data = open('objects.pkl', 'rb').read()
    assert our_modules_in(data) <= {'fastdata'}
    things = pickle.loads(data)
    for name, tok in things['tokenizers'].items():
        assert rows_of(tok.encode_batch(cases.sentences(6))) == EXPECTED[f'store {name}']
    assert things['unfitted'].fit(['a a b']).itos[4:] == ['a']
    assert things['vocab'].describe() == fd.Vocab.load('vocab.json').describe()
    assert things['corpus'].digest == cases.documents().digest
    assert rows_of(things['stored']) == [EXPECTED['store bytes'][i] for i in (4, 1)]
    assert rows_of(things['column']) == EXPECTED['store words']
    assert list(things['sampler']) == list(fd.BucketSampler([3, 1, 2, 9, 8], bs=2, shuffle=True, seed=1))
    assert things['collate']([dict(ids=[1]), dict(ids=[1, 2])])['ids'].tolist() == [[1, 7, 7, 7], [1, 2, 7, 7]]
    assert cases.listed(things['dls'].train) == cases.listed(cases.DLS['classification']().train)
    for name, task in things['tasks'].items():
        dl = fd.BatchDL(task, 4, shuffle=True)
        dl.load_state_dict(EXPECTED[f'state {name}']['state'])
        assert cases.following(dl) == EXPECTED[f'state {name}']['batches'], name


def test_users_subclasses_upgrade_with_their_own_attributes(released):
    upgrade('subclasses.pkl')
    digits, lowered, loss, dl, model = pickle.loads(open('subclasses.pkl', 'rb').read())
    assert digits('12').tolist() == [2, 3]
    assert lowered.decode(lowered('Ab')) == 'ab'
    assert (loss.weight, loss.label_smoothing) == (3, 0.1)
    assert dl.tag == 'mine'
    assert cases.listed(dl) == cases.listed(fd.BatchDL(fd.TwinSequence(8, 8), 4, seed=0))
    expected, x = released_subclasses.scaled()
    assert torch.equal(model(x), expected(x))


@pytest.mark.parametrize('module', ['train.loader', 'tasks.lm', 'tasks.packed', 'tasks.tagging'])
def test_a_pickle_that_names_an_old_module_names_the_command(module):
    with pytest.warns(match='fastdata upgrade FILE'), pytest.raises(ModuleNotFoundError):
        pickle.loads(f'cfastdata.{module}\nName\n.'.encode())


def test_a_file_that_is_no_pickle_is_left_as_it_was(released):
    with pytest.raises(ValueError, match='vocab.json is not a pickle'):
        upgrade('vocab.json')
    assert open('vocab.json', 'rb').read() == (cases.FOLDER / 'vocab.json').read_bytes()
