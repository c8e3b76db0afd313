"Real processes over gloo on loopback, against one process"
import socket
import subprocess
import sys
from math import log
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from helpers import TOK


@pytest.fixture(scope='module')
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp('ranks')
    with socket.create_server(('127.0.0.1', 0)) as free:
        port = free.getsockname()[1]
    torchrun = f'-m torch.distributed.run --nproc-per-node=2 --master-addr=127.0.0.1 --master-port={port}'
    for launcher in [], torchrun.split():
        command = [sys.executable, '-Wignore', *launcher, Path(__file__).with_name('ranks.py'), folder]
        subprocess.run(command, check=True, timeout=400)
    alone, *ranks = (torch.load(folder / f'{name}.pt') for name in ('1-0', '2-0', '2-1'))
    return SimpleNamespace(alone=alone, ranks=ranks, folder=folder)


def test_ranks_with_different_generators_agree_on_one_seed(runs):
    left, right = ([x for x, _ in rank['rows']] for rank in runs.ranks)
    assert [a + b for a, b in zip(left, right)] == [x for x, _ in runs.alone['rows']]


def test_one_rank_can_look_at_a_batch_alone(runs):
    assert runs.ranks[0]['look'] == runs.ranks[0]['rows'][:1]


def test_replicas_get_the_same_batches_and_count_their_own_targets(runs):
    for rank in runs.ranks:
        assert rank['replicas']['batches'] == runs.alone['replicas']['batches']
        assert rank['replicas']['told'] == runs.alone['replicas']['batches']
        assert rank['replicas']['losses'] == pytest.approx([log(TOK.vocab_size)] * 2)


@pytest.mark.parametrize('way', [
    'ddp documents', 'ddp bert', 'ddp labeled', 'accelerate', 'fastai labeled', 'fastai packed',
    'fastai tagging', 'fastai loss', 'fastai budget', 'fastai heads', 'fastai resume'])
def test_two_ranks_reach_the_weights_figures_and_predictions_of_one(runs, way):
    for rank in runs.ranks:
        torch.testing.assert_close(rank[way], runs.alone[way], rtol=1e-4, atol=1e-5)


def test_ranks_share_the_validation_batches(runs):
    assert runs.alone['validation']['steps'] == 7
    assert [rank['validation']['steps'] for rank in runs.ranks] == [4, 4]


def test_a_metric_that_cannot_be_pooled_sees_every_row(runs):
    assert [rank['validation']['rows'] for rank in runs.ranks] == [14, 14]


def test_a_sharded_run_resumes_with_every_ranks_weights(runs):
    for rank in runs.ranks:
        torch.testing.assert_close(rank['sharded resume'], rank['sharded'], rtol=0, atol=0)
        torch.testing.assert_close(rank['sharded'], runs.alone['sharded'], rtol=1e-2, atol=1e-3)


def test_a_sharded_runs_checkpoint_holds_whole_weights(runs):
    saved = torch.load(runs.folder / 'sharded-2.ckpt')['model']
    torch.testing.assert_close(dict(saved), runs.ranks[1]['sharded'], rtol=0, atol=0)


def test_ranks_with_different_plain_weights_are_refused(runs):
    for rank in runs.ranks:
        assert 'Ranks 0 and 1 hold different weights' in rank['refusal']
