"What a pickle of ours names, and what it keeps of a user's subclass"
import pickle
import pickletools
from copy import deepcopy

import pandas as pd
import pyarrow.compute as pc
import pytest
import torch
from fastai.learner import Learner
from helpers import TOK, listed, sentences, tagged, texts
from released_cases import subword_tok
from released_subclasses import Digits, Lowered, Scaled, TaggedDL, Weighted, scaled

import fastdata as fd

FRAME = pd.DataFrame(dict(text=sentences(12), other=sentences(12, 1), id=range(12),
                          label=[0, 1] * 6, tags=['x y', 'y'] * 6))
CHATS = [dict(messages=[dict(role='user', content=text), dict(role='assistant', content=other)])
         for text, other in zip(FRAME.text, FRAME.other)]
TEMPLATE = '{% for m in messages %}{{ m.role }}: {{ m.content }} [SEP] {% endfor %}'


def from_parts(folder):
    fd.pre_tokenize(FRAME, TOK.with_ends(False, True), f'{folder}/', keep='id')
    return fd.lm_dls(f'{folder}/', 64, pack=True, where=pc.field('id') > 1)


def mixed(folder):
    sources = [fd.DocumentDataset(texts(n), 24) for n in (6, 12)]
    mix = fd.MixedDataset(sources, {0: [1, 2], 9: [1, 1]}, by='tokens')
    return fd.TaskLoaders(fd.BatchDL(mix, None, 100), fd.BatchDL(mix))


DLS = {
    'chat': lambda folder: fd.chat_dls(CHATS, subword_tok(), 128, template=TEMPLATE, pack=True),
    'preferences': lambda folder: fd.preference_dls(
        FRAME.assign(no='no'), TOK, 128, field=('text', 'other', 'no')),
    'text pairs': lambda folder: fd.classification_dls(FRAME, TOK, field=('text', 'other')),
    'several labels': lambda folder: fd.classification_dls(FRAME, label='tags', label_delim=' '),
    'scores': lambda folder: fd.classification_dls(FRAME, label='id', regression=True),
    'tags': lambda folder: fd.tagging_dls(tagged(), TOK),
    'parts': from_parts,
    'mix': mixed,
}


def modules_in(data):
    strings = [str(argument) for _, argument, _ in pickletools.genops(data)]
    return [text for text in strings if text.startswith('fastdata.')]


@pytest.mark.parametrize('name', DLS)
def test_a_pickled_learner_names_only_the_package(name, tmp_path):
    learn = Learner(DLS[name](tmp_path / 'parts'), torch.nn.Linear(1, 1))
    data = pickle.dumps((learn, learn.dls.new_empty(), fd.EntityF1()))
    assert modules_in(data) == []
    assert listed(pickle.loads(data)[0].dls.train) == listed(learn.dls.train)


def test_a_pickled_report_names_only_the_package():
    for report in fd.classification_dls(FRAME, TOK).summary(), fd.overlap(texts(), texts(5), n=4):
        data = pickle.dumps(report)
        assert modules_in(data) == []
        assert repr(pickle.loads(data)) == repr(report)


def test_a_subclass_of_hfmodel_keeps_its_own_layers():
    model, x = scaled()
    assert type(deepcopy(model)) is Scaled
    assert torch.equal(deepcopy(model)(x), model(x))


def test_subclasses_keep_their_own_arguments():
    dl = TaggedDL(fd.TwinSequence(8, 8), tag='mine')
    digits, lowered, dl_again = pickle.loads(pickle.dumps((Digits(1), Lowered(True), dl)))
    assert digits('12').tolist() == [2, 3]
    assert lowered.decode(lowered('Ab')) == 'ab'
    assert dl_again.tag == 'mine'
    assert listed(dl_again) == listed(dl)


def test_a_subclass_of_the_loss_is_saved_without_its_process_group():
    cannot_be_pickled = (rank for rank in range(2))
    loss = pickle.loads(pickle.dumps(Weighted(3).across(cannot_be_pickled)))
    assert (loss.weight, loss.across_ranks, loss.group) == (3, True, None)
