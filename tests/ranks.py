"Run by torchrun for test_distributed.py, and alone for the truth: trains in each way, and saves what it got"
import os
import sys

import torch
import torch.distributed as dist
from accelerate import Accelerator
from fastai.basics import SGD, CrossEntropyLossFlat, DataLoaders, Learner
from fastai.distributed import DistributedTrainer  # noqa: F401 (adds `distrib_ctx`)
from helpers import TASKS, Bag, listed

import fastdata as fd

WORLD, RANK = int(os.environ.get('WORLD_SIZE', 1)), int(os.environ.get('RANK', 0))


def fresh(name, **limit):
    task = TASKS[name]()
    torch.manual_seed(0)
    return Bag(task), fd.BatchDL(task, shuffle=True, seed=1, **limit or dict(bs=6 // WORLD))


def by_hand(name, accelerator=None):
    model, dl = fresh(name)
    opt = torch.optim.SGD(model.parameters(), 0.5)
    if accelerator: net, opt, dl = accelerator.prepare(model, opt, dl)
    else: net = torch.nn.parallel.DistributedDataParallel(model) if WORLD > 1 else model
    for _ in range(2):
        for batch in dl:
            dl.loss_func(net(*batch[:dl.n_inp]), *batch[dl.n_inp:]).backward()
            opt.step()
            opt.zero_grad()
    return model.state_dict()


def with_fastai(name, loss_func=None, cbs=(), **limit):
    model, dl = fresh(name, **limit)
    dls = DataLoaders(dl, fd.BatchDL(dl.dataset, 5, seed=1, sort=True), device='cpu')
    learn = Learner(dls, model, loss_func, SGD, metrics=fd.MaskedAccuracy, cbs=cbs)
    with learn.distrib_ctx(sync_bn=False, cpu=True), learn.no_logging():
        learn.fit(2, 0.5)
        targets = learn.get_preds()[1]
    return dict(model.state_dict(), figures=torch.tensor(list(learn.validate())),
                targets=torch.cat([o.flatten() for o in targets]))


def main():
    torch.manual_seed(RANK)
    early = fd.BatchDL(fd.TwinSequence(8, 12), 6 // WORLD, shuffle=True)  # before the group, with each rank's own seed
    if WORLD > 1: dist.init_process_group('gloo')
    found = {'rows': listed(early)}
    for name in 'documents', 'bert', 'labeled': found[f'ddp {name}'] = by_hand(name)
    found['accelerate'] = by_hand('masked texts', Accelerator(cpu=True))
    for name in 'labeled', 'packed', 'tagging': found[f'fastai {name}'] = with_fastai(name)
    found['fastai loss'] = with_fastai('labeled', CrossEntropyLossFlat())
    found['fastai budget'] = with_fastai('pairs', cbs=fd.TokenAccumulation(n_batches=4 // WORLD), bs=None,
                                         max_tokens=130)
    found['fastai heads'] = with_fastai('bert', cbs=fd.TokenAccumulation(n_batches=2))
    found['fastai resume'] = with_fastai('documents', cbs=fd.ResumeCallback(f'{sys.argv[1]}/{WORLD}.ckpt', 3))
    torch.save(found, f'{sys.argv[1]}/{WORLD}-{RANK}.pt')
    if WORLD > 1: dist.destroy_process_group()


if __name__ == '__main__': main()
