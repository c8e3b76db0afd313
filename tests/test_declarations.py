"What a task declares: its signature, its empty form and its pickles"
import inspect
import pickle
import pickletools
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import TASKS, TOK, corpus, everything, listed, texts

import fastdata as fd

every_task = pytest.mark.parametrize('name', TASKS)


def repickled(task): return pickle.loads(pickle.dumps(task))


def rows_of(task):
    torch.manual_seed(0)
    return listed([everything(task)])


def raw_items(name): return [[0, 5, 0, 5]] if 'twin' in name else ['the cat sat', 'a dog']


def our_modules_in(data):
    "The names of our modules that the pickle `data` mentions"
    return {text for _, text, _ in pickletools.genops(data)
            if isinstance(text, str) and text.split('.')[0] == 'fastdata'}


@every_task
def test_a_pickled_task_has_the_same_batches_and_signature(name):
    task = TASKS[name]().with_seed(7)
    task.set_epoch(2)
    assert rows_of(repickled(task)) == rows_of(task)
    assert repickled(task).signature == task.signature


@every_task
def test_pickles_name_only_the_package(name):
    task = TASKS[name]()
    raw = task.from_raw(raw_items(name))
    for one in task, raw, task.new_empty(), raw.new_empty():
        assert our_modules_in(pickle.dumps(one)) == {'fastdata'}


@every_task
def test_raw_items_without_targets_give_only_inputs(name):
    raw = TASKS[name]().from_raw(raw_items(name))
    assert not raw.labeled
    assert len(everything(raw)) == raw.n_inp
    assert rows_of(repickled(raw)) == rows_of(raw)


@every_task
def test_an_empty_task_does_all_that_needs_no_data(name):
    task = TASKS[name]()
    empty = repickled(task.new_empty().new_empty())
    row = task[0]
    assert len(empty) == 0
    assert empty.vocab_size == task.vocab_size
    assert empty.decode(row) == task.decode(row)
    assert empty.collate([row]).keys() == task.collate([row]).keys()
    assert rows_of(empty.from_raw(raw_items(name))) == rows_of(task.from_raw(raw_items(name)))


@every_task
def test_an_empty_task_holds_no_corpus_or_array(name):
    data = pickle.dumps(TASKS[name]().new_empty())
    assert b'Corpus' not in data
    assert b'numpy' not in data


@pytest.mark.parametrize('name', [name for name in TASKS if name != 'tagging'])
def test_an_empty_task_gives_the_same_answer(name):
    task = TASKS[name]()
    row = task[0]
    assert task.new_empty().answer([row]) == task.answer([row])


def test_an_empty_tagging_task_answers_with_the_scored_tags():
    task = fd.TaggingDataset([['Al', 'ran']], [['PER', 'O']], TOK)
    assert task.new_empty().answer([task[0]]) == ['PER', 'O']


def test_a_task_reports_its_losses_once_however_often_it_is_pickled():
    with pytest.warns(fd.DataWarning): task = fd.DocumentDataset(texts(), 8, 'truncate')
    with warnings.catch_warnings(action='error'): assert repickled(task).n_overflowed > 0


def test_a_pickle_keeps_the_labels_that_the_task_was_made_with():
    labels = [0, 1]
    task = fd.LabeledDataset(texts(2), labels)
    labels.reverse()
    assert rows_of(repickled(task)) == rows_of(task)


def test_rows_drawn_without_a_seed_survive_a_pickle():
    task = fd.DeterministicTwinSequence(12, 5)
    assert rows_of(repickled(task)) == rows_of(task)
    assert repickled(task).seed is None


def test_another_seed_changes_the_masks_and_keeps_the_samples():
    def unmasked(task):
        x, _, _, y = everything(task)
        return x.where(y == -100, y).tolist()

    task = fd.BertDataset(corpus(), 40, pairs=None, short_seq_prob=0.9, seed=1)
    other = repickled(task.with_seed(2))
    assert task.seed == 1
    assert unmasked(other) == unmasked(task)
    assert rows_of(other) != rows_of(task)


def test_other_class_names_for_the_same_ids_are_told_apart():
    first, second = (fd.LabeledDataset(texts(2), labels) for labels in (['a', 'b'], ['a', 'c']))
    assert first.signature == second.signature
    assert first.extra_signature != second.extra_signature


@pytest.mark.parametrize('kind, max_ngram',
                         [(fd.MaskedLMDataset, 1), (fd.JointLMDataset, 1), (fd.BertDataset, 3)])
def test_the_masking_options_show_in_the_signature(kind, max_ngram):
    assert inspect.signature(kind).parameters['max_ngram'].default == max_ngram
    with pytest.raises(TypeError, match="Unknown option 'mask_rate'"):
        kind(corpus(), 40, mask_rate=0.1)


class Rated(fd.Task):
    "A user's task that declares nothing, and whose attributes have the names of newer methods"
    def __init__(self, labels, rate=0.5):
        self.data = labels
        self.kept = [True] * len(labels)
        self.rate = rate
        super().__init__(len(labels), 1, TOK, rate=rate)

    def build(self, rows, draws, width):
        return rows[:, None], np.array([len(self.data[row]) for row in rows])


def test_a_task_that_declares_nothing_is_known_by_its_rows():
    assert Rated(['a', 'bb']).signature == Rated(['a', 'bb']).signature
    assert Rated(['a', 'bb']).signature != Rated(['bb', 'a']).signature


def test_a_users_empty_task_has_its_options_and_none_of_its_data():
    data = pickle.dumps(Rated(['secret'], rate=0.25).new_empty())
    assert b'secret' not in data
    assert pickle.loads(data).rate == 0.25


def test_a_users_full_task_keeps_its_attributes_in_a_pickle():
    assert repickled(Rated(['a', 'bb'])).data == ['a', 'bb']


class Shifted(fd.LMDataset):
    "A user's subclass whose `build` reads something more"
    def __init__(self, corpus, shift):
        super().__init__(corpus, 8)
        self.shift = shift

    def build(self, rows, draws, width):
        x, y = super().build(rows, draws, width)
        return x + self.shift, y


def test_a_subclass_that_changes_build_is_known_by_its_rows():
    assert Shifted(corpus(), 1).signature == Shifted(corpus(), 1).signature
    assert Shifted(corpus(), 1).signature != Shifted(corpus(), 2).signature


class Declared(fd.Task):
    def __init__(self, declared):
        super().__init__(10**12, 1)
        self.declared = declared

    def data(self): return self.declared


@pytest.mark.parametrize('form', [
    list, np.array, torch.tensor, set, pd.Series,
    lambda values: [{'labels': values}],
    lambda values: pd.DataFrame({'label': map(str, values)}),
    lambda values: fd.Corpus.from_seqs([values])])
def test_data_may_be_declared_in_any_plain_form(form):
    assert Declared(form([1, 23])).signature == Declared(form([1, 23])).signature
    assert Declared(form([1, 23])).signature != Declared(form([12, 3])).signature
