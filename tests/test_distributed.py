"Real processes over gloo on loopback, against one process"
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch


@pytest.fixture(scope='module')
def results(tmp_path_factory):
    tmp, script = tmp_path_factory.mktemp('ranks'), Path(__file__).with_name('ranks.py')
    with socket.create_server(('127.0.0.1', 0)) as free: port = free.getsockname()[1]
    torchrun = ['-m', 'torch.distributed.run', '--nproc-per-node=2', '--master-addr=127.0.0.1', f'--master-port={port}']
    for launcher in [], torchrun:
        subprocess.run([sys.executable, '-Wignore', *launcher, script, tmp], check=True, timeout=300)
    return [torch.load(tmp / f'{o}.pt') for o in ('1-0', '2-0', '2-1')]


def test_p32_ranks_with_different_generators_agree_on_one_seed(results):
    alone, left, right = ([x for x, _ in o['rows']] for o in results)
    assert [a + b for a, b in zip(left, right)] == alone


@pytest.mark.parametrize('way',
                         ['ddp documents', 'ddp bert', 'ddp labeled', 'accelerate', 'fastai labeled', 'fastai packed',
                                 'fastai tagging', 'fastai loss', 'fastai budget', 'fastai heads', 'fastai resume'])
def test_p28_p31_two_ranks_reach_the_weights_figures_and_predictions_of_one(results, way):
    for rank in results[1:]: torch.testing.assert_close(rank[way], results[0][way], rtol=1e-4, atol=1e-5)
