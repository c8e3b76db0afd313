"What all tests share"
import os
from functools import cache

import pytest
import torch
from hypothesis import settings

settings.register_profile('seeded', derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile('seeded')
os.environ.setdefault('GLOO_SOCKET_IFNAME', 'lo0' if os.uname().sysname == 'Darwin' else 'lo')
os.environ.setdefault('HF_HUB_DISABLE_TELEMETRY', '1')  # trl's trainers would report their use
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def isolated(tmp_path_factory, monkeypatch):
    monkeypatch.setenv('FASTDATA_CACHE', str(tmp_path_factory.mktemp('cache')))
    torch.manual_seed(0)


@pytest.fixture(scope='session')
def pretrained():
    "Loads a transformers tokenizer by name, once"
    from transformers import AutoTokenizer
    return cache(AutoTokenizer.from_pretrained)
