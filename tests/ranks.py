"Run by torchrun for test_distributed.py, and alone for the truth: trains in each way, and saves what it got"
import os
import sys
from contextlib import suppress
from pathlib import Path

import torch
import torch.distributed as dist
from accelerate import Accelerator
from fastai.basics import SGD, Adam, Callback, CrossEntropyLossFlat, DataLoaders, F1Score, Learner, Metric
from fastai.distributed import DistributedTrainer  # noqa: F401 (adds `distrib_ctx`)
from helpers import TASKS, Bag, listed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import fastdata as fd

WORLD = int(os.environ.get('WORLD_SIZE', 1))
RANK = int(os.environ.get('RANK', 0))
FOLDER = Path(sys.argv[1])


def fresh(name, kind=fd.BatchDL, **limit):
    task = TASKS[name]()
    torch.manual_seed(0)
    return Bag(task), kind(task, shuffle=True, seed=1, **limit or dict(bs=6 // WORLD))


def by_hand(name, accelerator=None):
    model, loader = fresh(name, fd.Loader)
    opt = torch.optim.SGD(model.parameters(), 0.5)
    if accelerator:
        net, opt, loader = accelerator.prepare(model, opt, loader)
    else:
        net = torch.nn.parallel.DistributedDataParallel(model) if WORLD > 1 else model
    n_inp = loader.dataset.n_inp
    for _ in range(2):
        for batch in loader:
            loader.loss_func(net(*batch[:n_inp]), *batch[n_inp:]).backward()
            opt.step()
            opt.zero_grad()
    return model.state_dict()


def first_row_mean(pred, *ys):
    "A metric that depends on how rows are batched"
    return (pred[0] if isinstance(pred, tuple) else pred)[0].mean()


def with_fastai(name, loss_func=None, cbs=(), **limit):
    model, dl = fresh(name, **limit)
    dls = DataLoaders(dl, fd.BatchDL(dl.dataset, 6, seed=1, sort=True), device='cpu')
    metrics = [fd.MaskedAccuracy, fd.TokenPerplexity, F1Score(average='macro'), first_row_mean]
    learn = Learner(dls, model, loss_func, SGD, metrics=metrics, cbs=cbs)
    with learn.distrib_ctx(sync_bn=False, cpu=True), learn.no_logging():
        learn.fit(2, 0.5)
        in_fit = torch.tensor(list(learn.final_record[1:]))
        targets = learn.get_preds()[1]
    return dict(model.state_dict(), in_fit=in_fit, figures=torch.tensor(list(learn.validate())),
                targets=torch.cat([o.flatten() for o in targets]))


class RowCount(Metric):
    "A metric that keeps something of its own"
    def reset(self): self.n = 0
    def accumulate(self, learn): self.n += len(learn.y)

    @property
    def value(self): return self.n


def validation_work():
    "The validation batches that go through this rank's model, and what a metric of one's own sees"
    dls = fd.twin_dls(8, 8, bs=2, valid=14, device='cpu')
    steps = []
    count = Callback(before_batch=lambda cb: cb.training or steps.append(1))
    learn = Learner(dls, Bag(dls.train_ds), cbs=count)
    with learn.distrib_ctx(sync_bn=False, cpu=True), learn.no_logging():
        learn.fit(1)
        shared = len(steps)
        learn.metrics = RowCount()
        learn.fit(1)
    if RANK == 0:
        learn.validate()  # alone, so it must wait for nobody
    return dict(steps=shared, rows=learn.final_record[-1])


def sharded_run(file, fail_at=None, **limit):
    "Under FSDP2 on several ranks, and plainly on one"
    model, dl = fresh('documents', **limit)
    if WORLD > 1:
        fully_shard(model, mesh=init_device_mesh('cpu', (WORLD,)))
    crash = Callback(before_batch=lambda cb: 1 / (cb.train_iter != fail_at))
    dls = DataLoaders(dl, fd.BatchDL(dl.dataset, 6), device='cpu')
    learn = Learner(dls, model, opt_func=Adam, cbs=[fd.ResumeCallback(file, 2), crash])
    with learn.no_logging(), learn.no_bar():
        learn.fit(2, 0.1)
    weights = model.state_dict()
    return {name: o.full_tensor() for name, o in weights.items()} if WORLD > 1 else weights


def sharded_and_resumed():
    file = FOLDER / f'sharded-{WORLD}.ckpt'
    with suppress(ZeroDivisionError):
        sharded_run(file, fail_at=5)
    if WORLD > 1:
        dist.barrier()
    return sharded_run(file)


def refusal_of_different_weights():
    model, dl = fresh('documents')
    model.embed.weight.data += RANK
    learn = Learner(DataLoaders(dl, dl.new(), device='cpu'), model, cbs=fd.ResumeCallback(FOLDER / f'odd-{WORLD}', 1))
    try:
        with learn.no_logging(), learn.no_bar():
            learn.fit(1)
    except ValueError as e:
        return str(e)


def replicas():
    "Each rank is a data-parallel group by itself, as under tensor parallelism"
    torch.manual_seed(RANK)
    if WORLD == 1:
        group, seed = None, 0
    else:
        group, seed = [dist.new_group([rank]) for rank in range(WORLD)][RANK], None
    task = TASKS['masked texts']()
    loader = fd.Loader(task, 4, shuffle=True, seed=seed, group=group)
    told = fd.Loader(task, 4, shuffle=True, seed=seed, rank=0, world_size=1)
    batches = list(loader)
    y = batches[RANK][-1]  # the ranks are at different batches, so a loss over both would show
    logits = torch.zeros(*y.shape, task.vocab_size, requires_grad=True)
    losses = [each.loss_func(logits, y).item() for each in (loader, told)]
    return dict(batches=listed(batches), told=listed(told), losses=losses)


def main():
    torch.manual_seed(RANK)
    seed = 0 if WORLD == 1 else None  # ranks that are given no seed take 0
    early = fd.BatchDL(fd.TwinSequence(8, 12), 6 // WORLD, shuffle=True, seed=seed)  # before the group
    if WORLD > 1:
        dist.init_process_group('gloo')
    found = {}
    if RANK == 0:
        found['look'] = listed([next(iter(early))])
    found['rows'] = listed(early)
    found['replicas'] = replicas()
    for name in 'documents', 'bert', 'labeled':
        found[f'ddp {name}'] = by_hand(name)
    found['accelerate'] = by_hand('masked texts', Accelerator(cpu=True))
    for name in 'labeled', 'packed', 'tagging':
        found[f'fastai {name}'] = with_fastai(name)
    found['fastai loss'] = with_fastai('labeled', CrossEntropyLossFlat())
    found['fastai budget'] = with_fastai('pairs', cbs=fd.TokenAccumulation(n_batches=4 // WORLD), bs=None,
                                         max_tokens=130)
    found['fastai heads'] = with_fastai('bert', cbs=fd.TokenAccumulation(n_batches=2))
    found['fastai resume'] = with_fastai('documents', cbs=fd.ResumeCallback(FOLDER / f'{WORLD}.ckpt', 3))
    found['validation'] = validation_work()
    found['sharded'] = sharded_run(FOLDER / f'unbroken-{WORLD}.ckpt')
    found['sharded resume'] = sharded_and_resumed()
    found['refusal'] = refusal_of_different_weights()
    torch.save(found, FOLDER / f'{WORLD}-{RANK}.pt')
    if WORLD > 1:
        dist.destroy_process_group()


if __name__ == '__main__':
    main()
