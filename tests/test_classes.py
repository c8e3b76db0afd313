"How labels become classes and ids"
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from helpers import TOK, everything, texts

import fastdata as fd

IGNORE = -100


def labeled(labels, **options): return fd.LabeledDataset(texts(len(labels)), labels, **options)
def ids_of(dataset): return everything(dataset)[-1].tolist()


@pytest.mark.parametrize('form', [
    list, np.array, torch.tensor, pd.Series, pa.array,
    lambda labels: pa.chunked_array([labels]),
    lambda labels: list(map(float, labels)),
    lambda labels: pa.array(map(str, labels))])
def test_minus_one_beside_class_ids_is_unscored_and_counted(form):
    with pytest.warns(fd.DataWarning, match='^2 labels are -1'):
        dataset = labeled(form([0, -1, 1, 2, -1]))
    assert dataset.classes == [0, 1, 2]
    assert ids_of(dataset) == [0, IGNORE, 1, 2, IGNORE]


@pytest.mark.parametrize('labels', [[-1, 1], [-2, -1, 0, 1, 2]])
def test_minus_one_on_a_signed_scale_is_a_class(labels):
    dataset = labeled(labels)
    assert dataset.classes == labels
    assert ids_of(dataset) == list(range(len(labels)))


def test_minus_one_beside_0_and_1_is_refused_with_both_calls_that_work():
    labels = [-1, 0, 1]
    with pytest.raises(ValueError, match=r'classes=\[-1, 0, 1\].*classes=\[0, 1\]'): labeled(labels)
    assert ids_of(labeled(labels, classes=[-1, 0, 1])) == [0, 1, 2]
    with pytest.warns(fd.DataWarning, match='^1 labels are -1'):
        assert ids_of(labeled(labels, classes=[0, 1])) == [IGNORE, 0, 1]


def test_every_tag_of_minus_one_is_counted():
    with pytest.warns(fd.DataWarning, match='^3 labels are -1'):
        fd.TaggingDataset([['a'] * 5], [[-1, 0, -1, 2, -1]], TOK)


@pytest.mark.parametrize('labels, option', [
    ([4.75, 5.0], 'regression='),
    (['4.75', '5.0'], 'regression='),
    (['-.5', '2'], 'regression='),
    (['sport|money', 'art'], 'label_delim='),
    (['sport, money', 'sport', 'money'], 'label_delim='),
    (['0;1', '0', '1'], 'label_delim=')])
def test_scores_and_several_labels_are_refused_until_they_are_listed_as_classes(labels, option):
    with pytest.raises(ValueError, match=f'pass {option}.*classes='):
        labeled(labels)
    assert ids_of(labeled(labels, classes=labels)) == list(range(len(labels)))


@pytest.mark.parametrize('labels', [['Art', 'Business, Finance'], ['1.1', 'intro'], ['a', '|']])
def test_names_that_only_resemble_scores_or_lists_are_classes(labels):
    assert labeled(labels).classes == labels


def test_a_tag_may_hold_a_bar():
    assert fd.TaggingDataset([['a', 'b']], [['NN|SYM', 'DT']], TOK).classes == ['DT', 'NN|SYM']


def test_classes_written_with_a_decimal_point_are_not_taken_for_places():
    assert ids_of(labeled(['1.0', '2.0'], classes=['1.0', '2.0'])) == [0, 1]
